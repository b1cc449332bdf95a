-- @materialize: true
-- The days on which a user passed a limit. One such day removes all of that user's sessions, however
-- old. This table has no partitions, so that the `reach` of `sessions` does not apply to it.
SELECT user_pseudo_id, session_date
FROM visits
GROUP BY user_pseudo_id, session_date
HAVING MAX(hits) > {{ int .env.bot_events_per_session }} OR COUNT(*) > {{ int .env.bot_sessions_per_day }}
