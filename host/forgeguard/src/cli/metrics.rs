//! Collects the metrics in Prometheus's format.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::OnceLock;
use std::time::Duration;

use forgeguard_core::meter::STEP_RULES;
use metrics::{
    NoopRecorder, counter, describe_counter, describe_histogram, histogram, with_local_recorder,
};
use metrics_exporter_prometheus::{Matcher, PrometheusBuilder, PrometheusHandle};

const SECONDS: [f64; 12] =
    [0.0001, 0.0005, 0.001, 0.005, 0.025, 0.1, 0.5, 2.0, 10.0, 30.0, 120.0, 600.0];
const RATIOS: [f64; 5] = [0.1, 0.25, 0.5, 0.75, 0.9];
/// Samples pile up until they are sorted into buckets, whether or not anyone asks.
const UPKEEP: Duration = Duration::from_secs(1);

/// Call it before the plugins load. All proxies of a process share the one recorder that it can have.
pub(super) fn start() -> anyhow::Result<PrometheusHandle> {
    static RECORDER: OnceLock<anyhow::Result<PrometheusHandle>> = OnceLock::new();
    RECORDER.get_or_init(install).as_ref().cloned().map_err(|error| anyhow::anyhow!("{error:#}"))
}

fn install() -> anyhow::Result<PrometheusHandle> {
    let builder = PrometheusBuilder::new().set_buckets(&SECONDS)?;
    let handle = builder
        .set_buckets_for_metric(Matcher::Suffix("_ratio".into()), &RATIOS)?
        .install_recorder()?;
    describe_counter!("forge_requests_total", "Answers of the proxy.");
    describe_counter!("forge_retry_nudge_total", "Replies that the model was asked to redo.");
    describe_counter!(
        "forge_escalatable_turns_total",
        "Turns of the routes that have a stronger model."
    );
    describe_counter!("forge_escalations_total", "Turns that went to it.");
    describe_counter!(
        "forge_escalations_over_limit_total",
        "Turns that `escalate_share` kept from it."
    );
    describe_counter!(
        "forge_backend_tokens_total",
        "Tokens that a backend has counted in guarded turns."
    );
    describe_counter!(
        "forge_backend_failures_total",
        "Times that a backend was down, overloaded or silent."
    );
    describe_counter!("forge_step_enforcement_violations_total", "Calls that came out of order.");
    describe_counter!("forge_tool_calls_total", "Calls to the tools that forgeguard runs.");
    describe_counter!("forge_vram_evict_total", "Tools whose descriptions left the prompt.");
    describe_counter!("forge_plugin_rescues_total", "Calls or batches found in text.");
    describe_counter!("forge_plugin_repairs_total", "Replies whose calls were mended.");
    describe_counter!("forge_plugin_rejections_total", "Problems found.");
    describe_counter!("forge_plugin_faults_total", "Calls to a plugin that gave no answer.");
    describe_histogram!("forge_plugin_duration_seconds", "Time of one call to a plugin.");
    describe_histogram!("forge_step_duration_seconds", "Time of a reply, a tool or a compaction.");
    describe_histogram!(
        "forge_context_compaction_ratio",
        "Tokens after a compaction, over before."
    );
    // A dashboard can then tell a zero from a missing series.
    counter!("forge_retry_nudge_total", "tool" => "none").increment(0);
    counter!("forge_vram_evict_total").increment(0);
    for rule in STEP_RULES {
        counter!("forge_step_enforcement_violations_total", "rule" => rule).increment(0);
    }
    let _ = histogram!("forge_context_compaction_ratio");
    let _ = histogram!("forge_step_duration_seconds", "step_type" => "reply");

    let kept = handle.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(UPKEEP).await;
            kept.run_upkeep();
        }
    });
    Ok(handle)
}

/// For work that only repeats what has been counted.
pub(super) async fn uncounted<T>(work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    poll_fn(|context| with_local_recorder(&NoopRecorder, || work.as_mut().poll(context))).await
}
