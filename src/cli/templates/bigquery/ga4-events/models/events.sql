-- @materialize: true
-- One row per event, with the parameters that sessions need as columns. Nothing is filtered or
-- corrected here, so a change to the rules never reads the export again.
WITH flattened AS (
    SELECT
        -- Taking the date from the shard's name lets a changed shard be loaded alone.
        PARSE_DATE('%Y%m%d', RIGHT(_TABLE_SUFFIX, 8)) AS event_date,
        TIMESTAMP_MICROS(event_timestamp) AS event_time,
        event_name,
        user_pseudo_id,
        -- Server-side tags send the session's id as text.
        (
            SELECT MAX(COALESCE(p.value.int_value, SAFE_CAST(p.value.string_value AS INT64)))
            FROM UNNEST(event_params) AS p WHERE p.key = 'ga_session_id'
        ) AS ga_session_id,
        (SELECT MAX(p.value.string_value) FROM UNNEST(event_params) AS p WHERE p.key = 'page_location') AS page_location,
        COALESCE(
            collected_traffic_source.manual_source,
            (SELECT MAX(p.value.string_value) FROM UNNEST(event_params) AS p WHERE p.key = 'source')
        ) AS source,
        COALESCE(
            collected_traffic_source.manual_medium,
            (SELECT MAX(p.value.string_value) FROM UNNEST(event_params) AS p WHERE p.key = 'medium')
        ) AS medium,
        COALESCE(
            collected_traffic_source.manual_campaign_name,
            (SELECT MAX(p.value.string_value) FROM UNNEST(event_params) AS p WHERE p.key = 'campaign')
        ) AS campaign,
        COALESCE(
            collected_traffic_source.gclid,
            -- A click from iOS has a gbraid or a wbraid in place of a gclid.
            (SELECT MAX(p.value.string_value) FROM UNNEST(event_params) AS p WHERE p.key IN ('gclid', 'gbraid', 'wbraid'))
        ) AS gclid,
        device.category AS device_category,
        device.operating_system,
        geo.country,
        geo.city,
        -- Decimals add up to the same total in any order, which floats do not.
        ROUND(CAST(ecommerce.purchase_revenue AS NUMERIC), 4) AS revenue,
        LENGTH(_TABLE_SUFFIX) AS shard_rank
    FROM `{{ .env.ga4_dataset }}.events_*`
    WHERE REGEXP_CONTAINS(_TABLE_SUFFIX, r'^(fresh_|intraday_)?\d{8}$')
)

SELECT * EXCEPT (shard_rank)
FROM flattened
-- A date can have up to three shards. The daily one counts, else the fresh one, else the intraday one.
QUALIFY shard_rank = MIN(shard_rank) OVER (PARTITION BY event_date)
