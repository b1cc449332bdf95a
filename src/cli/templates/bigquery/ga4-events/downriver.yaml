engine: bigquery
bigquery:
  project: # the id of your Google Cloud project
  dataset: web_analytics

sources:
  # While today's shard is streamed, each check loads it again.
  events_*: {check_every: 1h, settle: 10m, stale_after: 48h}

vars:
  # The dataset of the GA4 export. Write project.dataset if it is in another project.
  ga4_dataset: analytics_123456789
  # Referrals from these domains and their subdomains are no traffic source.
  own_domains: example.com
  excluded_referrers: paypal.com,stripe.com
  # How far back a direct session looks for the source that brought its user.
  lookback_days: 90
  # A user who passes either limit is taken for a bot, and all their sessions are left out.
  bot_events_per_session: 300
  bot_sessions_per_day: 30
