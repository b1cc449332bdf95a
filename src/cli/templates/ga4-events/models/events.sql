-- One row per event, with the parameters that sessions need as columns. Nothing is filtered or
-- corrected here, so a change to the rules never reads the export again.
WITH export AS (
    SELECT *, list_transform(event_params, lambda p: p.key) AS keys
    FROM (
        FROM read_parquet('{{ .partition.uri }}', hive_partitioning = false)
        -- Exports from before 2023 lack this record.
        UNION ALL BY NAME
        SELECT NULL::STRUCT(manual_source VARCHAR, manual_medium VARCHAR, manual_campaign_name VARCHAR, gclid VARCHAR)
            AS collected_traffic_source
        WHERE false
    )
)
SELECT
    strptime(event_date::VARCHAR, '%Y%m%d')::DATE AS event_date,
    make_timestamp(event_timestamp) AS event_time,
    event_name,
    user_pseudo_id,
    -- Server-side tags send the session's id as text.
    coalesce(
        event_params[list_position(keys, 'ga_session_id')].value.int_value,
        TRY_CAST(event_params[list_position(keys, 'ga_session_id')].value.string_value AS BIGINT)
    ) AS ga_session_id,
    event_params[list_position(keys, 'page_location')].value.string_value AS page_location,
    coalesce(collected_traffic_source.manual_source, event_params[list_position(keys, 'source')].value.string_value) AS source,
    coalesce(collected_traffic_source.manual_medium, event_params[list_position(keys, 'medium')].value.string_value) AS medium,
    coalesce(collected_traffic_source.manual_campaign_name, event_params[list_position(keys, 'campaign')].value.string_value) AS campaign,
    -- A click from iOS has a gbraid or a wbraid in place of a gclid.
    coalesce(
        collected_traffic_source.gclid,
        event_params[list_position(keys, 'gclid')].value.string_value,
        event_params[list_position(keys, 'gbraid')].value.string_value,
        event_params[list_position(keys, 'wbraid')].value.string_value
    ) AS gclid,
    device.category AS device_category,
    device.operating_system,
    geo.country,
    geo.city,
    -- Decimals add up to the same total in any order, which floats do not.
    CAST(ecommerce.purchase_revenue AS DECIMAL(18, 4)) AS revenue
FROM export
