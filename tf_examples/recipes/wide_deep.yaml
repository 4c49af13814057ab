presets: [wide_deep]
tasks: {classification: click_prediction}

recipes:
  # Outbrain's settings. A smaller table gets a smaller batch.
  reference:
    model: {name: wide_deep}
    data: {max_vocabulary: 10000, hash_buckets: 100000}
    batch_size: 131072
    epochs: 20
    small_data: {least_steps: 2000, least_batch_size: 32, most_epochs: 100}
    eval_epochs: 1
    optimizer: {name: rmsprop, rho: 0.5, momentum: 0, epsilon: 1.0e-7, base_rate: 1.2e-4}
    # A quarter after the warm-up, and an eighth from epoch 13.
    schedule: {name: step, warmup_epochs: 6, boundaries: [6, 6, 13], factor: 0.5}
    parts:
      wide: {optimizer: {name: ftrl, base_rate: 0.02}}

  # With the columns of NVIDIA's prepared Outbrain files.
  outbrain:
    extends: reference
    data:
      group: display_id
      hashed:
        {doc_event_id: 300000, ad_id: 250000, doc_id: 100000, campaign_id: 5000, doc_ad_source_id: 4000,
         doc_event_source_id: 4000, event_geo_location: 2500, ad_advertiser: 2500, event_country_state: 2000,
         doc_ad_publisher_id: 1000, doc_event_publisher_id: 1000, event_country: 300, event_platform: 64}
    embedding_widths: {doc_event_id: 128, ad_id: 128, doc_id: 128, campaign_id: 128, event_platform: 16}

  quick:
    model: {name: wide_deep, hidden: [128, 64]}
    data: {max_vocabulary: 10000, hash_buckets: 10000, min_count: 2, quantiles: 64}
    automatic_crosses: 28
    embedding_width: 8
    batch_size: 256
    epochs: 4
    optimizer: {name: rmsprop, momentum: 0, base_rate: 1.0e-3}
    schedule: {name: polynomial}
    parts:
      wide: {optimizer: {name: ftrl, base_rate: 0.05, initial_accumulator: 1.0e-3}}

  tiny:
    extends: quick
    model: {hidden: [8], dropout: 0}
    data: {quantiles: 4, synthetic_examples: 128}
    cross_buckets: 16
    batch_size: 12
    steps: 5
