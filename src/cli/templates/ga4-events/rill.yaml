env:
  # The GA4 export as Parquet: events_20270131, events_fresh_20270131 or events_intraday_20270131,
  # each as one file or several.
  ga4_files: data/**/events_*.parquet
  # Referrals from these domains and their subdomains are no traffic source.
  own_domains: example.com
  excluded_referrers: paypal.com,stripe.com
  # How far back a direct session looks for the source that brought its user.
  lookback_days: 90
  # A user who passes either limit is taken for a bot, and all their sessions are left out.
  bot_events_per_session: 300
  bot_sessions_per_day: 30
