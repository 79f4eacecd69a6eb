//! Exports spans over OTLP, and joins each call's span to its producer's trace.

use std::collections::HashMap;

use opentelemetry::Context;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::TraceContextExt;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use crate::SourceDetails;
use crate::dispatch::Item;
use crate::handler::Message;

/// OpenTelemetry keeps this many links of a span.
const MAX_LINKS: usize = 128;

/// `None` unless the standard variables name a collector.
pub(super) fn provider() -> Result<Option<SdkTracerProvider>, opentelemetry_otlp::ExporterBuildError> {
    if ["OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"]
        .iter()
        .all(|name| std::env::var_os(name).is_none())
    {
        return Ok(None);
    }
    let exporter = opentelemetry_otlp::SpanExporter::builder().with_http().build()?;
    Ok(Some(SdkTracerProvider::builder().with_batch_exporter(exporter).build()))
}

/// A record's span is a child of its producer's. A batch has many producers, so it links to them.
pub(crate) fn continue_traces(span: &tracing::Span, items: &[Item]) {
    for producer in items.iter().filter_map(|item| producer(&item.message)).take(MAX_LINKS) {
        match items.len() {
            1 => _ = span.set_parent(producer),
            _ => span.add_link(producer.span().span_context().clone()),
        }
    }
}

fn producer(message: &Message) -> Option<Context> {
    let attribute = |name: &str| message.attributes.get(name)?.as_str().map(str::to_owned);
    let from_xray = || match &message.source {
        SourceDetails::Queue(queue) => traceparent_of(queue.trace_header.as_deref()?),
        SourceDetails::Stream(_) => None,
    };
    let parent = attribute("traceparent").or_else(from_xray)?;
    let mut headers = HashMap::from([("traceparent".to_owned(), parent)]);
    headers.extend(attribute("tracestate").map(|state| ("tracestate".to_owned(), state)));
    Some(TraceContextPropagator::new().extract_with_context(&Context::new(), &headers))
        .filter(|context| context.span().span_context().is_valid())
}

/// `Root=1-TIME-RANDOM;Parent=SPAN;Sampled=1`, in the W3C's form.
fn traceparent_of(xray: &str) -> Option<String> {
    let field = |name| xray.split(';').find_map(|field| field.trim().strip_prefix(name));
    let (trace, flags) =
        (field("Root=1-")?.replace('-', ""), if field("Sampled=") == Some("0") { "00" } else { "01" });
    Some(format!("00-{trace}-{}-{flags}", field("Parent=")?))
}
