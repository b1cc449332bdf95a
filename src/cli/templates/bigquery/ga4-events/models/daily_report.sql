-- @materialize: true
SELECT
    session_date,
    source,
    medium,
    campaign,
    COUNT(*) AS sessions,
    COUNT(DISTINCT user_pseudo_id) AS users,
    SUM(page_views) AS page_views,
    SUM(purchases) AS purchases,
    SUM(revenue) AS revenue
FROM sessions
GROUP BY session_date, source, medium, campaign
