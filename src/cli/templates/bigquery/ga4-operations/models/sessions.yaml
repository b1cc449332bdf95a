# Sessions kept by a fixed list of steps. Readers see the main table as it was until all have run.
# Sessions that began before the oldest export shard are history: they stay when their shards go.
type: operations
partition_by: session_date
bigquery:
  partition_by: session_date
variables:
  visits: staged_visits
  sources: staged_first_sources
  combined: staged_sessions
tests:
  - name: each session is one row
    sql: SELECT session_id FROM sessions GROUP BY session_id HAVING COUNT(*) > 1
steps:
  - name: one row for each visit of a user who is no bot
    kind: overwrite
    table: "{{visits}}"
    sql: |
      SELECT
          CONCAT(user_pseudo_id, '.', CAST(ga_session_id AS STRING)) AS session_id,
          user_pseudo_id, ga_session_id, session_date, started_at, ended_at,
          REGEXP_EXTRACT(entry, r'^[^#?]*') AS landing_page,
          place.device_category, place.operating_system, place.country, place.city,
          hits, page_views, purchases, revenue
      FROM (
          SELECT
              user_pseudo_id, ga_session_id,
              MIN(event_date) AS session_date, MIN(event_time) AS started_at, MAX(event_time) AS ended_at,
              ARRAY_AGG(page_location IGNORE NULLS ORDER BY event_time, page_location)[SAFE_OFFSET(0)] AS entry,
              ARRAY_AGG(
                  STRUCT(device_category AS device_category, operating_system AS operating_system, country AS country, city AS city)
                  ORDER BY event_time, device_category, operating_system, country, city LIMIT 1
              )[OFFSET(0)] AS place,
              COUNT(*) AS hits,
              COUNTIF(event_name = 'page_view') AS page_views,
              COUNTIF(event_name = 'purchase') AS purchases,
              COALESCE(SUM(IF(event_name = 'purchase', revenue, NULL)), 0) AS revenue,
              COUNT(*) OVER (PARTITION BY user_pseudo_id, MIN(event_date)) AS visits_that_day
          FROM events
          WHERE user_pseudo_id IS NOT NULL AND ga_session_id IS NOT NULL
          GROUP BY user_pseudo_id, ga_session_id
          HAVING LOGICAL_OR(event_name <> 'user_engagement')
      )
      QUALIFY LOGICAL_AND(hits <= {{bot_events_per_session}} AND visits_that_day <= {{bot_sessions_per_day}})
          OVER (PARTITION BY user_pseudo_id)

  - name: the first source that each visit shows
    kind: overwrite
    table: "{{sources}}"
    sql: |
      WITH marked AS (
          SELECT
              *,
              COALESCE(
                  (gclid IS NOT NULL OR REGEXP_CONTAINS(page_location, r'(gclid|gbraid|wbraid)='))
                      AND COALESCE(medium, 'organic') IN ('organic', 'referral', '(none)', '(not set)')
                      AND STRPOS(COALESCE(page_location, ''), 'utm_source=') = 0,
                  false
              ) AS is_ad_click,
              EXISTS (
                  SELECT 1 FROM UNNEST(SPLIT(LOWER('{{own_domains}},{{excluded_referrers}}'), ',')) AS domain
                  WHERE medium = 'referral' AND TRIM(domain) <> '' AND ENDS_WITH('.' || LOWER(source), '.' || TRIM(domain))
              ) AS is_excluded
          FROM events
      )
      SELECT
          CONCAT(user_pseudo_id, '.', CAST(ga_session_id AS STRING)) AS session_id,
          IF(is_ad_click, 'google', source) AS session_source,
          IF(is_ad_click, 'cpc', COALESCE(medium, '(not set)')) AS session_medium,
          IF(is_ad_click AND campaign IN ('(organic)', '(referral)'), NULL, campaign) AS session_campaign
      FROM marked
      WHERE is_ad_click OR (source NOT IN ('(direct)', '(not set)') AND NOT is_excluded)
      QUALIFY 1 = ROW_NUMBER() OVER (
          PARTITION BY user_pseudo_id, ga_session_id
          ORDER BY event_time, is_ad_click, source NULLS LAST, medium NULLS LAST, campaign NULLS LAST
      )

  - name: combine the two
    kind: overwrite
    table: "{{combined}}"
    sql: |
      SELECT
          visit.*,
          COALESCE(shown.session_source, '(direct)') AS session_source,
          COALESCE(shown.session_medium, '(none)') AS session_medium,
          COALESCE(shown.session_campaign, '(not set)') AS session_campaign,
          '(direct)' AS source, '(none)' AS medium, '(not set)' AS campaign
      FROM {{visits}} AS visit LEFT JOIN {{sources}} AS shown USING (session_id)

  - name: add the history, which the main table alone still has
    kind: overwrite
    table: "{{combined}}"
    run: later
    sql: |
      WITH history AS (
          SELECT * FROM sessions WHERE session_date < (SELECT COALESCE(MIN(event_date), DATE '9999-12-31') FROM events)
      )
      SELECT * FROM {{combined}} WHERE session_id NOT IN (SELECT session_id FROM history)
      UNION ALL
      SELECT * FROM history

  - name: credit each session to its user's last source within the lookback
    kind: update
    sql: |
      UPDATE {{combined}} AS session
      SET source = earlier.click.source, medium = earlier.click.medium, campaign = earlier.click.campaign
      FROM (
          SELECT
              session_id,
              LAST_VALUE(
                  IF(session_source = '(direct)', NULL, STRUCT(started_at AS seen, session_source AS source, session_medium AS medium, session_campaign AS campaign))
                  IGNORE NULLS
              ) OVER (PARTITION BY user_pseudo_id ORDER BY started_at, ga_session_id ROWS UNBOUNDED PRECEDING) AS click
          FROM {{combined}}
      ) AS earlier
      WHERE earlier.session_id = session.session_id
          AND earlier.click.seen >= TIMESTAMP_SUB(session.started_at, INTERVAL {{lookback_days}} DAY)

  - kind: delete
    sql: DELETE FROM sessions WHERE true

  - kind: append
    sql: SELECT * FROM {{combined}}
