-- @materialize: true
SELECT
    session_date,
    landing_page,
    device_category,
    COUNT(*) AS sessions,
    COUNTIF(page_views <= 1) AS single_page_sessions,
    SUM(revenue) AS revenue
FROM sessions
GROUP BY session_date, landing_page, device_category
