-- Made-up web traffic in the schema of the GA4 export. The same arguments give the same rows.
-- `ga4_day(day, sessions)` is one date's shard, where day 0 is 2026-10-01.

CREATE OR REPLACE MACRO pick(seed, salt, choices) AS (hash(seed::BIGINT, salt) % choices::UBIGINT)::BIGINT;

CREATE OR REPLACE MACRO param(name, text, number) AS {
    'key': name,
    'value': {'string_value': text::VARCHAR, 'int_value': number::BIGINT, 'float_value': NULL::DOUBLE, 'double_value': NULL::DOUBLE}
};

-- The events of the sessions numbered `first` up to `last`, which start on `day`.
CREATE OR REPLACE MACRO ga4_sessions(day, first, last, per_day) AS TABLE
WITH sessions AS (
    SELECT
        day * 1000000 + range AS id,
        -- Four in ten sessions are by someone who may have come in the 30 days before.
        CASE WHEN pick(id, 1, 10) < 4 THEN (day - 1 - pick(id, 2, 30)) * 1000000 + pick(id, 3, per_day) ELSE id END AS visitor,
        epoch_us(TIMESTAMP '2026-10-01') + (day * 86400 + pick(id, 4, 86400)) * 1000000 AS started,
        CASE WHEN pick(id, 5, 2000) = 0 THEN 400 ELSE 1 + pick(id, 6, 14) END AS length,
        pick(id, 7, 20) AS channel,
        pick(id, 8, 40) = 0 AS is_idle_tab
    FROM range(first, last)
),
hits AS (
    SELECT
        *,
        id * 1000 + step AS hit,
        started + (step // 2) * 47000000 AS happened,
        CASE
            WHEN is_idle_tab THEN 'user_engagement'
            WHEN step = 0 AND pick(id, 9, 30) > 0 OR step = 5 AND pick(id, 9, 30) = 1 THEN 'session_start'
            WHEN step > 6 AND pick(hit, 10, 25) = 0 THEN 'purchase'
            ELSE ['page_view', 'page_view', 'scroll', 'user_engagement', 'view_item'][1 + pick(hit, 11, 5)]
        END AS name,
        CASE WHEN step < 2 THEN [
            ['google', 'organic', '(organic)'], ['google', 'organic', '(organic)'], ['google', 'organic', '(organic)'],
            ['google', 'organic', '(organic)'], ['bing', 'cpc', 'winter'], ['newsletter', 'email', 'weekly'],
            ['blog.example.org', 'referral', '(referral)'], ['shop.example.com', 'referral', '(referral)'],
            ['www.paypal.com', 'referral', '(referral)'], ['notexample.com', 'referral', '(referral)']
        ][1 + channel] END AS tag,
        CASE WHEN step < 2 AND channel IN (3, 4, 10) THEN 'click' || id END AS gclid,
        'https://www.example.com/' || ['', 'kayaks', 'paddles', 'routes', 'cart'][1 + pick(hit, 12, 5)]
            || CASE WHEN step = 0 AND channel = 11 THEN '?gclid=click' || id ELSE '' END AS page
    FROM (SELECT *, unnest(range(length)) AS step FROM sessions)
)
SELECT
    strftime(make_timestamp(happened), '%Y%m%d') AS event_date,
    happened AS event_timestamp,
    name AS event_name,
    list_filter([
        param('ga_session_id', NULL, CASE WHEN pick(id, 13, 200) > 0 THEN started // 1000000 END),
        param('page_location', page, NULL),
        param('page_title', 'Page ' || pick(hit, 12, 5), NULL),
        param('engagement_time_msec', NULL, pick(hit, 14, 30000)),
        param('source', tag[1], NULL),
        param('medium', tag[2], NULL),
        param('campaign', tag[3], NULL),
        param('gclid', gclid, NULL)
    ], lambda p: p.value.string_value IS NOT NULL OR p.value.int_value IS NOT NULL) AS event_params,
    NULL::VARCHAR AS user_id,
    CASE WHEN pick(id, 15, 100) > 0 THEN pick(visitor, 16, 2000000000) || '.' || (1700000000 + visitor) END AS user_pseudo_id,
    {'analytics_storage': 'Yes', 'ads_storage': 'Yes', 'uses_transient_token': 'No'} AS privacy_info,
    [param('plan', 'free', NULL)][:pick(visitor, 17, 2)] AS user_properties,
    {
        'category': ['desktop', 'mobile', 'mobile', 'tablet'][1 + pick(visitor, 18, 4)],
        'operating_system': ['Windows', 'iOS', 'Android', 'iOS'][1 + pick(visitor, 18, 4)],
        'language': 'en-gb',
        'web_info': {'browser': ['Chrome', 'Safari', 'Firefox'][1 + pick(visitor, 19, 3)], 'hostname': 'www.example.com'}
    } AS device,
    {
        'city': ['Oslo', 'Bergen', 'Lyon', 'Porto', 'Leeds'][1 + pick(visitor, 20, 5)],
        'country': ['Norway', 'Norway', 'France', 'Portugal', 'United Kingdom'][1 + pick(visitor, 20, 5)],
        'continent': 'Europe',
        'region': NULL::VARCHAR
    } AS geo,
    {'name': '(direct)', 'medium': '(none)', 'source': '(direct)'} AS traffic_source,
    '1000001' AS stream_id,
    'WEB' AS platform,
    {
        'purchase_revenue': CASE WHEN name = 'purchase' THEN (500 + pick(hit, 21, 20000)) / 100 END,
        'transaction_id': CASE WHEN name = 'purchase' THEN 'T' || hit END
    } AS ecommerce,
    [{'item_id': 'sku' || pick(hit, 22, 50), 'price': 19.5::DOUBLE, 'quantity': 1::BIGINT}][:(name = 'purchase')::INT] AS items,
    CASE WHEN tag IS NOT NULL OR gclid IS NOT NULL
        THEN {'manual_campaign_name': tag[3], 'manual_source': tag[1], 'manual_medium': tag[2], 'gclid': gclid}
    END AS collected_traffic_source,
    step // 2 AS batch_ordering_id,
    step % 2 AS batch_event_index
FROM hits;

-- A session that crosses midnight has events in two shards.
CREATE OR REPLACE MACRO ga4_day(day, sessions) AS TABLE
FROM (FROM ga4_sessions(day - 1, 0, sessions, sessions) UNION ALL FROM ga4_sessions(day, 0, sessions, sessions))
WHERE event_date = strftime(DATE '2026-10-01' + day::INT, '%Y%m%d')
ORDER BY event_timestamp, user_pseudo_id, batch_event_index;

-- The same events with the export's other columns and fields, which are empty here.
CREATE OR REPLACE MACRO ga4_full_day(day, sessions) AS TABLE
FROM ga4_day(day, sessions)
UNION ALL BY NAME
SELECT
    NULL::BIGINT AS user_first_touch_timestamp,
    NULL::BIGINT AS event_previous_timestamp,
    NULL::DOUBLE AS event_value_in_usd,
    NULL::BOOLEAN AS is_active_user,
    NULL::BIGINT AS batch_page_id,
    NULL::STRUCT(revenue DOUBLE, currency TEXT) AS user_ltv,
    NULL::STRUCT(id TEXT, version TEXT, install_store TEXT, firebase_app_id TEXT, install_source TEXT) AS app_info,
    NULL::STRUCT(ad_revenue_in_usd DOUBLE, ad_format TEXT, ad_source_name TEXT, ad_unit_id TEXT) AS publisher,
    NULL::STRUCT(sub_continent TEXT, metro TEXT) AS geo,
    NULL::STRUCT(
        mobile_brand_name TEXT, mobile_model_name TEXT, mobile_marketing_name TEXT, mobile_os_hardware_model TEXT,
        operating_system_version TEXT, vendor_id TEXT, advertising_id TEXT, is_limited_ad_tracking TEXT,
        time_zone_offset_seconds BIGINT, browser TEXT, web_info STRUCT(browser_version TEXT)
    ) AS device,
    NULL::STRUCT(
        total_item_quantity BIGINT, purchase_revenue_in_usd DOUBLE, refund_value_in_usd DOUBLE, refund_value DOUBLE,
        shipping_value_in_usd DOUBLE, shipping_value DOUBLE, tax_value_in_usd DOUBLE, tax_value DOUBLE, unique_items BIGINT
    ) AS ecommerce,
    NULL::STRUCT(
        item_name TEXT, item_brand TEXT, item_variant TEXT, item_category TEXT, item_category2 TEXT, item_category3 TEXT,
        item_category4 TEXT, item_category5 TEXT, price_in_usd DOUBLE, item_revenue_in_usd DOUBLE, item_revenue DOUBLE,
        item_refund_in_usd DOUBLE, item_refund DOUBLE, coupon TEXT, affiliation TEXT, location_id TEXT, item_list_id TEXT,
        item_list_name TEXT, item_list_index TEXT, promotion_id TEXT, promotion_name TEXT, creative_name TEXT, creative_slot TEXT
    )[] AS items,
    NULL::STRUCT(
        manual_campaign_id TEXT, manual_term TEXT, manual_content TEXT, manual_source_platform TEXT,
        manual_creative_format TEXT, manual_marketing_tactic TEXT, dclid TEXT, srsltid TEXT
    ) AS collected_traffic_source,
    NULL::STRUCT(
        manual_campaign STRUCT(
            campaign_id TEXT, campaign_name TEXT, source TEXT, medium TEXT, term TEXT, content TEXT, source_platform TEXT,
            creative_format TEXT, marketing_tactic TEXT
        ),
        google_ads_campaign STRUCT(
            customer_id TEXT, account_name TEXT, campaign_id TEXT, campaign_name TEXT, ad_group_id TEXT, ad_group_name TEXT
        ),
        cross_channel_campaign STRUCT(
            campaign_id TEXT, campaign_name TEXT, source TEXT, medium TEXT, source_platform TEXT, default_channel_group TEXT,
            primary_channel_group TEXT
        ),
        sa360_campaign STRUCT(
            campaign_id TEXT, campaign_name TEXT, source TEXT, medium TEXT, ad_group_id TEXT, ad_group_name TEXT,
            creative_format TEXT, engine_account_name TEXT, engine_account_type TEXT, manager_account_name TEXT
        ),
        cm360_campaign STRUCT(
            campaign_id TEXT, campaign_name TEXT, source TEXT, medium TEXT, account_id TEXT, account_name TEXT,
            advertiser_id TEXT, advertiser_name TEXT, creative_id TEXT, creative_format TEXT, creative_name TEXT,
            creative_type TEXT, creative_type_id TEXT, creative_version TEXT, placement_id TEXT, placement_cost_structure TEXT,
            placement_name TEXT, rendering_id TEXT, site_id TEXT, site_name TEXT
        ),
        dv360_campaign STRUCT(
            campaign_id TEXT, campaign_name TEXT, source TEXT, medium TEXT, advertiser_id TEXT, advertiser_name TEXT,
            creative_id TEXT, creative_format TEXT, creative_name TEXT, exchange_id TEXT, exchange_name TEXT,
            insertion_order_id TEXT, insertion_order_name TEXT, line_item_id TEXT, line_item_name TEXT, partner_id TEXT,
            partner_name TEXT
        )
    ) AS session_traffic_source_last_click
WHERE false;
