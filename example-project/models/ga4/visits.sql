-- @materialize: true
-- One row per session, with the source that the session itself shows. Events with no user or no
-- session id belong to no session: they stay in `events`.
WITH touches AS (
    SELECT
        *,
        CASE
            -- GA4 files auto-tagged ad clicks as organic, or under no source. A manual tag stands.
            WHEN (gclid IS NOT NULL OR regexp_matches(page_location, '(gclid|gbraid|wbraid)='))
                AND coalesce(medium, 'organic') IN ('organic', 'referral', '(none)', '(not set)')
                AND NOT contains(coalesce(page_location, ''), 'utm_source=')
                THEN 'paid click'
            WHEN source IS NULL OR source IN ('(direct)', '(not set)') THEN NULL
            WHEN medium = 'referral' AND (
                false
                {{- range splitList "," (printf "%s,%s" .env.own_domains .env.excluded_referrers) }}{{ if trim . }}
                OR ends_with('.' || lower(source), '.{{ trim . | lower }}')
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
        min(event_date) AS session_date,
        min(event_time) AS started_at,
        max(event_time) AS ended_at,
        -- Events can share a time. Taking the least of a whole record settles ties the same way each time.
        min({'at': event_time, 'page': page_location}) FILTER (WHERE page_location IS NOT NULL) AS landing,
        min({'at': event_time, 'device': device_category, 'system': operating_system, 'country': country, 'city': city}) AS origin,
        min({'at': event_time, 'touch': touch, 'source': source, 'medium': medium, 'campaign': campaign})
            FILTER (WHERE touch IS NOT NULL) AS first_touch,
        count(*) AS hits,
        count(*) FILTER (WHERE event_name = 'page_view') AS page_views,
        count(*) FILTER (WHERE event_name = 'purchase') AS purchases,
        coalesce(sum(revenue) FILTER (WHERE event_name = 'purchase'), 0) AS revenue
    FROM touches
    GROUP BY user_pseudo_id, ga_session_id
    -- A tab that is only brought back to the front is no visit.
    HAVING bool_or(event_name <> 'user_engagement')
),

counted AS (
    SELECT *, count(*) OVER (PARTITION BY user_pseudo_id, session_date) AS sessions_that_day
    FROM grouped
)

SELECT
    user_pseudo_id || '.' || ga_session_id AS session_id,
    user_pseudo_id,
    ga_session_id,
    session_date,
    started_at,
    ended_at,
    split_part(split_part(landing.page, '#', 1), '?', 1) AS landing_page,
    origin.device AS device_category,
    origin.system AS operating_system,
    origin.country,
    origin.city,
    CASE WHEN first_touch.touch = 'paid click' THEN 'google' ELSE first_touch.source END AS source,
    CASE WHEN first_touch.touch = 'paid click' THEN 'cpc' ELSE first_touch.medium END AS medium,
    CASE
        WHEN first_touch.touch = 'paid click' AND first_touch.campaign IN ('(organic)', '(referral)') THEN NULL
        ELSE first_touch.campaign
    END AS campaign,
    hits,
    page_views,
    purchases,
    revenue
FROM counted
WINDOW visitor AS (PARTITION BY user_pseudo_id)
QUALIFY max(hits) OVER visitor <= {{ int .env.bot_events_per_session }}
    AND max(sessions_that_day) OVER visitor <= {{ int .env.bot_sessions_per_day }}
