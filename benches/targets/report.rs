//! The table of ratios and their targets.

use crate::shell::Cost;

#[derive(Clone, Copy)]
pub enum Target {
    AtMost(f64),
    AtLeast(f64),
}

pub struct Ratio {
    label: String,
    measured: f64,
    base: f64,
    unit: &'static str,
    /// The ratio in CPU time, which other work on the machine disturbs less.
    in_cpu_time: Option<f64>,
    target: Option<Target>,
}

impl Ratio {
    pub fn new(label: impl Into<String>, measured: f64, base: f64, unit: &'static str) -> Self {
        Self { label: label.into(), measured, base, unit, in_cpu_time: None, target: None }
    }

    pub fn of_times(label: impl Into<String>, measured: Cost, base: Cost) -> Self {
        Self {
            in_cpu_time: (base.cpu_ms > 0.0).then(|| measured.cpu_ms / base.cpu_ms),
            ..Self::new(label, measured.wall_ms, base.wall_ms, "ms")
        }
    }

    pub fn wanted(self, target: Target) -> Self {
        Self { target: Some(target), ..self }
    }
}

pub fn print(ratios: &[Ratio]) {
    println!("{:52}{:>13}{:>13}{:>8}{:>8}  target", "", "measured", "against", "ratio", "in CPU");
    for Ratio { label, measured, base, unit, in_cpu_time, target } in ratios {
        let ratio = measured / base;
        let in_cpu_time = in_cpu_time.map(|ratio| format!("{ratio:.2}")).unwrap_or_default();
        let verdict = |is_met| if is_met { "met" } else { "MISSED" };
        let target = match *target {
            Some(Target::AtMost(most)) => format!("<= {most}: {}", verdict(ratio <= most)),
            Some(Target::AtLeast(least)) => format!(">= {least}: {}", verdict(ratio >= least)),
            None => String::new(),
        };
        println!(
            "{label:52}{measured:10.1} {unit}{base:10.1} {unit}{ratio:8.2}{in_cpu_time:>8}  {target}"
        );
    }
}
