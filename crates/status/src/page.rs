//! A page of metrics, in Prometheus's text format.

use anyhow::Result;
use mountwarden_policy::printable;
use prometheus::TextEncoder;
use prometheus::proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};

/// Families, samples and labels, in the order in which they are given.
#[derive(Default)]
pub struct Page(Vec<MetricFamily>);

impl Page {
    /// Begins a family, which is a counter if its name ends in `_total`.
    pub fn family(&mut self, name: &str, help: &str) -> &mut Self {
        let mut family = MetricFamily::default();
        family.set_name(format!("mountwarden_{name}"));
        family.set_help(help.into());
        let is_counter = name.ends_with("_total");
        family.set_field_type(if is_counter { MetricType::COUNTER } else { MetricType::GAUGE });
        self.0.push(family);
        self
    }

    /// Adds a sample to the last family. A label's value may be a tenant's text.
    pub fn sample(&mut self, labels: &[(&str, &str)], value: impl Into<f64>) {
        let Some(family) = self.0.last_mut() else { return };
        let label = |&(name, value): &(&str, &str)| {
            let mut label = LabelPair::default();
            label.set_name(name.into());
            label.set_value(printable(value));
            label
        };
        let mut metric = Metric::from_label(labels.iter().map(label).collect());
        // The encoder takes the one of the family's type.
        let (mut counter, mut gauge, value) = (Counter::default(), Gauge::default(), value.into());
        counter.set_value(value);
        gauge.set_value(value);
        metric.set_counter(counter);
        metric.set_gauge(gauge);
        family.mut_metric().push(metric);
    }

    pub fn text(&self) -> Result<String> {
        let encode = |family: &MetricFamily| match family.get_metric() {
            // The encoder refuses a family with no samples, whose name an alert may yet use.
            [] => {
                let kind = format!("{:?}", family.get_field_type()).to_lowercase();
                Ok(format!("# HELP {0} {1}\n# TYPE {0} {kind}\n", family.name(), family.help()))
            }
            _ => Ok(TextEncoder.encode_to_string(std::slice::from_ref(family))?),
        };
        self.0.iter().map(encode).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tenants_text_stays_inside_its_label() {
        let mut page = Page::default();
        page.family("a", "A.").sample(&[("name", "x\"} 1\nup{a=\"\\")], 1);
        let text = page.text().unwrap();
        assert_eq!(text.lines().last(), Some(r#"mountwarden_a{name="x\"} 1\\nup{a=\"\\"} 1"#));
    }
}
