-- @materialize: true
-- Sessions with last non-direct click attribution: a direct session takes the source of its user's
-- latest earlier session that had one, if that began within the lookback.
WITH looked_back AS (
    SELECT
        *,
        last_value(
            CASE WHEN source IS NOT NULL THEN {'at': started_at, 'source': source, 'medium': medium, 'campaign': campaign} END
            IGNORE NULLS
        ) OVER (PARTITION BY user_pseudo_id ORDER BY started_at, ga_session_id ROWS UNBOUNDED PRECEDING) AS last_click
    FROM visits
),

credited AS (
    SELECT
        *,
        CASE WHEN last_click.at >= started_at - to_days({{ int .env.lookback_days }}) THEN last_click END AS credit
    FROM looked_back
)

SELECT
    * EXCLUDE (source, medium, campaign, last_click, credit),
    coalesce(source, '(direct)') AS session_source,
    CASE WHEN source IS NULL THEN '(none)' ELSE coalesce(medium, '(not set)') END AS session_medium,
    coalesce(campaign, '(not set)') AS session_campaign,
    coalesce(credit.source, '(direct)') AS source,
    CASE WHEN credit IS NULL THEN '(none)' ELSE coalesce(credit.medium, '(not set)') END AS medium,
    coalesce(credit.campaign, '(not set)') AS campaign
FROM credited
