# Sessions kept by a fixed list of steps, which commit together or not at all.
# Sessions that began before the oldest export file are history: they stay when their files go.
type: operations
partition_by: session_date
variables:
  visits: staging.visits
  sources: staging.first_sources
  combined: staging.sessions
tests:
  - name: each session is one row
    sql: SELECT session_id FROM sessions GROUP BY session_id HAVING count(*) > 1
steps:
  - name: one row for each visit of a user who is no bot
    kind: overwrite
    table: "{{visits}}"
    sql: |
      SELECT
          concat(user_pseudo_id, '.', ga_session_id) AS session_id,
          user_pseudo_id, ga_session_id, session_date, started_at, ended_at,
          regexp_replace(entry.page, '[#?].*', '', 's') AS landing_page,
          place.device_category, place.operating_system, place.country, place.city,
          hits, page_views, purchases, revenue
      FROM (
          SELECT
              user_pseudo_id, ga_session_id,
              min(event_date) AS session_date, min(event_time) AS started_at, max(event_time) AS ended_at,
              min(struct_pack(event_time, page := page_location)) FILTER (page_location IS NOT NULL) AS entry,
              min(struct_pack(event_time, device_category, operating_system, country, city)) AS place,
              count(*) AS hits,
              count(*) FILTER (event_name = 'page_view') AS page_views,
              count(*) FILTER (event_name = 'purchase') AS purchases,
              coalesce(sum(revenue) FILTER (event_name = 'purchase'), 0) AS revenue,
              count(*) OVER (PARTITION BY user_pseudo_id, min(event_date)) AS visits_that_day
          FROM events
          WHERE user_pseudo_id IS NOT NULL AND ga_session_id IS NOT NULL
          GROUP BY user_pseudo_id, ga_session_id
          HAVING bool_or(event_name <> 'user_engagement')
      )
      QUALIFY bool_and(hits <= {{bot_events_per_session}} AND visits_that_day <= {{bot_sessions_per_day}})
          OVER (PARTITION BY user_pseudo_id)

  - name: the first source that each visit shows
    kind: overwrite
    table: "{{sources}}"
    sql: |
      WITH marked AS (
          SELECT *, coalesce(
              (gclid IS NOT NULL OR regexp_matches(page_location, '(gclid|gbraid|wbraid)='))
                  AND coalesce(medium, 'organic') IN ('organic', 'referral', '(none)', '(not set)')
                  AND NOT contains(coalesce(page_location, ''), 'utm_source='),
              false) AS is_ad_click
          FROM events
      )
      SELECT DISTINCT ON (user_pseudo_id, ga_session_id)
          concat(user_pseudo_id, '.', ga_session_id) AS session_id,
          if(is_ad_click, 'google', source) AS session_source,
          if(is_ad_click, 'cpc', coalesce(medium, '(not set)')) AS session_medium,
          if(is_ad_click AND campaign IN ('(organic)', '(referral)'), NULL, campaign) AS session_campaign
      FROM marked
      WHERE is_ad_click OR (source NOT IN ('(direct)', '(not set)') AND NOT EXISTS (
          FROM unnest(string_split(lower('{{own_domains}},{{excluded_referrers}}'), ',')) AS excluded(domain)
          WHERE medium = 'referral' AND trim(domain) <> '' AND ends_with('.' || lower(source), '.' || trim(domain))
      ))
      ORDER BY user_pseudo_id, ga_session_id, event_time, is_ad_click, source, medium, campaign

  - name: combine the two
    kind: overwrite
    table: "{{combined}}"
    sql: |
      SELECT
          visit.*,
          coalesce(shown.session_source, '(direct)') AS session_source,
          coalesce(shown.session_medium, '(none)') AS session_medium,
          coalesce(shown.session_campaign, '(not set)') AS session_campaign,
          '(direct)' AS source, '(none)' AS medium, '(not set)' AS campaign
      FROM {{visits}} AS visit LEFT JOIN {{sources}} AS shown USING (session_id)

  - name: add the history, which the main table alone still has
    kind: overwrite
    table: "{{combined}}"
    run: later
    sql: |
      WITH history AS (
          FROM sessions WHERE session_date < (SELECT coalesce(min(event_date), 'infinity') FROM events)
      )
      FROM {{combined}} ANTI JOIN history USING (session_id)
      UNION ALL BY NAME
      FROM history

  - name: credit each session to its user's last source within the lookback
    kind: update
    sql: |
      UPDATE {{combined}} AS session
      SET source = click.session_source, medium = click.session_medium, campaign = click.session_campaign
      FROM (
          SELECT session_id, unnest(
              last_value(
                  if(session_source = '(direct)', NULL, struct_pack(started_at, session_source, session_medium, session_campaign))
                  IGNORE NULLS
              ) OVER (PARTITION BY user_pseudo_id ORDER BY started_at, ga_session_id ROWS UNBOUNDED PRECEDING))
          FROM {{combined}}
      ) AS click
      WHERE click.session_id = session.session_id
          AND click.started_at >= session.started_at - to_days({{lookback_days}})

  - kind: delete
    sql: DELETE FROM sessions

  - kind: append
    sql: SELECT * FROM {{combined}}
