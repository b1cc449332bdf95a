-- @materialize: true
-- Sessions with last non-direct click attribution: a direct session takes the source of its user's
-- latest earlier session that had one, if that began within the lookback.
WITH looked_back AS (
    SELECT
        *,
        LAST_VALUE(
            IF(source IS NULL, NULL, STRUCT(started_at AS started_at, source AS source, medium AS medium, campaign AS campaign))
            IGNORE NULLS
        ) OVER (PARTITION BY user_pseudo_id ORDER BY started_at, ga_session_id ROWS UNBOUNDED PRECEDING) AS last_click
    FROM visits AS visit
    WHERE NOT EXISTS (SELECT 1 FROM bot_days AS bot WHERE bot.user_pseudo_id = visit.user_pseudo_id)
),

credited AS (
    SELECT
        *,
        IF(last_click.started_at >= TIMESTAMP_SUB(started_at, INTERVAL {{ int .env.lookback_days }} DAY), last_click, NULL) AS credit
    FROM looked_back
)

SELECT
    * EXCEPT (source, medium, campaign, last_click, credit),
    COALESCE(source, '(direct)') AS session_source,
    IF(source IS NULL, '(none)', COALESCE(medium, '(not set)')) AS session_medium,
    COALESCE(campaign, '(not set)') AS session_campaign,
    COALESCE(credit.source, '(direct)') AS source,
    IF(credit.source IS NULL, '(none)', COALESCE(credit.medium, '(not set)')) AS medium,
    COALESCE(credit.campaign, '(not set)') AS campaign
FROM credited
