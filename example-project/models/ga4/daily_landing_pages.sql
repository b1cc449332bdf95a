-- @materialize: true
SELECT
    session_date,
    landing_page,
    device_category,
    count(*) AS sessions,
    count(*) FILTER (WHERE page_views <= 1) AS single_page_sessions,
    sum(revenue) AS revenue
FROM visits
GROUP BY ALL
