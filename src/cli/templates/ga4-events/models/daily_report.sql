-- @materialize: true
SELECT
    session_date,
    source,
    medium,
    campaign,
    count(*) AS sessions,
    count(DISTINCT user_pseudo_id) AS users,
    sum(page_views)::BIGINT AS page_views,
    sum(purchases)::BIGINT AS purchases,
    sum(revenue) AS revenue
FROM sessions
GROUP BY ALL
