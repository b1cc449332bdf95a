-- @materialize: true
-- One row per session, with the source that the session itself shows. Events with no user or no
-- session id belong to no session: they stay in `events`.
WITH touches AS (
    SELECT
        *,
        CASE
            -- GA4 files auto-tagged ad clicks as organic, or under no source. A manual tag stands.
            WHEN (gclid IS NOT NULL OR REGEXP_CONTAINS(page_location, r'(gclid|gbraid|wbraid)='))
                AND COALESCE(medium, 'organic') IN ('organic', 'referral', '(none)', '(not set)')
                AND STRPOS(COALESCE(page_location, ''), 'utm_source=') = 0
                THEN 'paid click'
            WHEN source IS NULL OR source IN ('(direct)', '(not set)') THEN NULL
            WHEN medium = 'referral' AND (
                false
                {{- range splitList "," (printf "%s,%s" .env.own_domains .env.excluded_referrers) }}{{ if trim . }}
                OR ENDS_WITH('.' || LOWER(source), '.{{ trim . | lower }}')
                {{- end }}{{ end }}
            ) THEN NULL
            ELSE 'as collected'
        END AS touch
    FROM events
    WHERE user_pseudo_id IS NOT NULL AND ga_session_id IS NOT NULL
),

grouped AS (
    SELECT
        user_pseudo_id,
        ga_session_id,
        MIN(event_date) AS session_date,
        MIN(event_time) AS started_at,
        MAX(event_time) AS ended_at,
        -- Events can share a time. Sorting by the whole record settles ties the same way each time.
        ARRAY_AGG(page_location IGNORE NULLS ORDER BY event_time, page_location)[SAFE_OFFSET(0)] AS landing,
        ARRAY_AGG(
            STRUCT(device_category AS device_category, operating_system AS operating_system, country AS country, city AS city)
            ORDER BY event_time, device_category, operating_system, country, city LIMIT 1
        )[OFFSET(0)] AS origin,
        ARRAY_AGG(
            IF(touch IS NULL, NULL, STRUCT(touch AS touch, source AS source, medium AS medium, campaign AS campaign)) IGNORE NULLS
            ORDER BY event_time, touch, source IS NULL, source, medium IS NULL, medium, campaign IS NULL, campaign
        )[SAFE_OFFSET(0)] AS first_touch,
        COUNT(*) AS hits,
        COUNTIF(event_name = 'page_view') AS page_views,
        COUNTIF(event_name = 'purchase') AS purchases,
        COALESCE(SUM(IF(event_name = 'purchase', revenue, NULL)), 0) AS revenue
    FROM touches
    GROUP BY user_pseudo_id, ga_session_id
    -- A tab that is only brought back to the front is no visit.
    HAVING LOGICAL_OR(event_name <> 'user_engagement')
)

SELECT
    CONCAT(user_pseudo_id, '.', CAST(ga_session_id AS STRING)) AS session_id,
    user_pseudo_id,
    ga_session_id,
    session_date,
    started_at,
    ended_at,
    REGEXP_EXTRACT(landing, r'^[^#?]*') AS landing_page,
    origin.device_category,
    origin.operating_system,
    origin.country,
    origin.city,
    IF(first_touch.touch = 'paid click', 'google', first_touch.source) AS source,
    IF(first_touch.touch = 'paid click', 'cpc', first_touch.medium) AS medium,
    IF(
        first_touch.touch = 'paid click' AND first_touch.campaign IN ('(organic)', '(referral)'), NULL, first_touch.campaign
    ) AS campaign,
    hits,
    page_views,
    purchases,
    revenue
FROM grouped
