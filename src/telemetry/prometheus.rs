//! The metrics in Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt::Display;

use super::spool::dropped_lines;
use super::{Count, HealthState, Timing};

pub(super) fn render(mappings: &[HealthState]) -> String {
    let mut families = Families::default();
    for mapping in mappings {
        let metrics = mapping.telemetry().metrics();
        let label = format!("mapping=\"{}\"", escape(mapping.telemetry().mapping()));
        let labels = format!("{{{label}}}");
        for &(count, name, _) in Count::ALL {
            families.add(name, "counter", &labels, metrics.get(count));
        }
        for (name, _, _, value) in mapping.read().gauges() {
            families.add(name, "gauge", &labels, value);
        }
        for &(timing, name, _) in Timing::ALL {
            let Some(histogram) = metrics.histogram(timing) else { continue };
            let mut total = 0;
            for (bound, count) in histogram.cumulative_counts() {
                let bound = if bound.is_finite() { bound.to_string() } else { "+Inf".into() };
                families.add(name, "histogram", &format!("_bucket{{{label},le=\"{bound}\"}}"), count);
                total = count;
            }
            families.add(name, "histogram", &format!("_sum{labels}"), histogram.sum());
            families.add(name, "histogram", &format!("_count{labels}"), total);
        }
    }
    families.add("pollwright_dropped_lines_total", "counter", "", dropped_lines());
    families.0.into_values().map(|lines| lines + "\n").collect()
}

/// The lines of each metric, by name. The format wants them together, under one `TYPE` line.
#[derive(Default)]
struct Families(BTreeMap<&'static str, String>);

impl Families {
    /// `series` is what follows the name: a histogram's suffix, and the labels.
    fn add(&mut self, name: &'static str, kind: &str, series: &str, value: impl Display) {
        let lines = self.0.entry(name).or_insert_with(|| format!("# TYPE {name} {kind}\n"));
        lines.push_str(&format!("{name}{series} {value}\n"));
    }
}

fn escape(label: &str) -> String {
    label.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n")
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn mappings_share_one_type_line_and_their_names_are_escaped() {
        let mappings = ["orders", r#"a"b\c"#].map(HealthState::new);
        mappings[0].telemetry().count(Count::Polled, 7);
        let text = render(&mappings);
        let polled = r#"# TYPE pollwright_polled_total counter
pollwright_polled_total{mapping="orders"} 7
pollwright_polled_total{mapping="a\"b\\c"} 0

"#;
        assert!(text.contains(polled), "{text}");
        assert!(text.contains("gauge\npollwright_records_held{mapping=\"orders\"} 0\n"), "{text}");
        assert!(text.contains("counter\npollwright_dropped_lines_total "), "{text}");
    }

    #[test]
    fn a_bucket_counts_every_time_up_to_and_including_its_bound() {
        let mapping = HealthState::new("orders");
        let metrics = mapping.telemetry().metrics();
        metrics.keep_histograms();
        metrics.time(Timing::HandlerTime, [250, 1000, 50_000_000].map(Duration::from_millis));
        let text = render(&[mapping]);
        for line in [
            r#"_bucket{mapping="orders",le="0.1"} 0"#,
            r#"_bucket{mapping="orders",le="0.5"} 1"#,
            r#"_bucket{mapping="orders",le="1"} 2"#,
            r#"_bucket{mapping="orders",le="43200"} 2"#,
            r#"_bucket{mapping="orders",le="+Inf"} 3"#,
            r#"_sum{mapping="orders"} 50001.25"#,
            r#"_count{mapping="orders"} 3"#,
        ] {
            assert!(text.contains(&format!("\npollwright_handler_seconds{line}\n")), "{line} in {text}");
        }
    }
}
