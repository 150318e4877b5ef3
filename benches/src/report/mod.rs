//! The results as Markdown and as a chart.

mod chart;
mod comparison;
mod finding;
mod summary;

use std::fmt::Write;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use crate::ROOT;
use crate::measure::Series;
use crate::plan::{CORE, Measure, Role, Row, Store, Target};
use comparison::Comparison;
pub use finding::Finding;

const REDIS_PAGE: &str = "../docs/performance.md";
const POSTGRES_PAGE: &str = "../docs/postgres.md";
const CHART: &str = "../docs/performance.svg";

/// What one row or probe found.
#[derive(Default)]
pub struct Section {
    name: String,
    title: String,
    is_core: bool,
    is_contended: bool,
    series: Vec<Series>,
    targets: Vec<Target>,
    findings: Vec<Finding>,
}

impl Section {
    pub fn of_row(row: &Row, series: Vec<Series>) -> Self {
        let mut section = Self {
            name: row.name.clone(),
            title: row.title.clone(),
            is_core: row.group == CORE,
            is_contended: row.contenders.iter().any(|c| c.work.is_contended()),
            series,
            targets: row.targets.clone(),
            findings: Vec::new(),
        };
        section.findings = section.comparisons().map(|c| c.finding()).collect();
        section
    }

    pub fn of_probe(name: &str, title: &str, findings: Vec<Finding>) -> Self {
        Self {
            name: name.to_owned(),
            title: title.to_owned(),
            findings,
            ..Self::default()
        }
    }

    fn comparisons(&self) -> impl Iterator<Item = Comparison<'_>> {
        let targets = self.targets.iter();
        targets.filter_map(|target| Comparison::of(target, &self.series))
    }

    fn main_measure(&self) -> Measure {
        self.targets.first().map_or(Measure::Rate, |t| t.measure)
    }

    /// Whether this library let two holders in.
    pub fn ours_overlapped(&self) -> bool {
        let mut ours = self.series.iter().filter(|s| s.role == Role::Ours);
        ours.any(|series| series.rounds.iter().any(|round| round.overlaps > 0))
    }

    /// Nothing for a probe, which has findings only.
    pub fn figures(&self) -> String {
        let Some(first) = self.series.first() else {
            return String::new();
        };
        let measure = self.main_measure();
        let lines: Vec<_> = self
            .series
            .iter()
            .map(|s| line(s, first, measure))
            .collect();
        format!(
            "### {} (`{}`)\n\n\
             | Contender | Cycles/s | First ÷ this | p99 wait, ms | Jain | Client µs/cycle \
             | Server µs/cycle | Turns | Spread of {} | Cores used | Overlaps | Errors |\n\
             |---|{}\n{}\n\n",
            self.title,
            self.name,
            unit(measure).0,
            "--:|".repeat(11),
            lines.join("\n"),
        )
    }
}

fn line(series: &Series, first: &Series, measure: Measure) -> String {
    let rounds = || series.rounds.iter();
    format!(
        "| {} | {} | {} | {} | {} | {} | {} | {} | {}, {} | {} | {} | {} |",
        series.label,
        figure(series, Measure::Rate),
        number(first.ratio_to(series, Measure::Rate).value),
        figure(series, Measure::WaitP99),
        figure(series, Measure::Fairness),
        figure(series, Measure::ClientCpu),
        figure(series, Measure::ServerCpu),
        series.rounds.len(),
        spread(series, measure),
        range(series.figures(measure).map(|value| value * unit(measure).1)),
        range(rounds().map(|round| round.load.clients + round.load.servers)),
        rounds().map(|round| round.overlaps).sum::<usize>(),
        rounds().map(|round| round.failures).sum::<usize>(),
    )
}

/// What a measure is called, and the factor that brings its figures to that unit.
fn unit(measure: Measure) -> (&'static str, f64) {
    match measure {
        Measure::Rate => ("cycles/s", 1.0),
        Measure::WaitP99 => ("p99 wait, ms", 1e3),
        Measure::Fairness => ("Jain's index", 1.0),
        Measure::ClientCpu => ("client µs/cycle", 1e6),
        Measure::ServerCpu => ("server µs/cycle", 1e6),
    }
}

/// The median of the rounds, or nothing if the measure does not apply.
fn figure(series: &Series, measure: Measure) -> String {
    match series.median(measure) {
        median if median.is_nan() => String::new(),
        median => number(median * unit(measure).1),
    }
}

fn spread(series: &Series, measure: Measure) -> String {
    format!("±{:.0}%", series.spread(measure) * 100.0)
}

fn range(values: impl Iterator<Item = f64>) -> String {
    let widen = |(least, most), value: f64| (value.min(least), value.max(most));
    let (least, most) = values.fold((f64::INFINITY, 0.0), widen);
    format!("{} to {}", number(least), number(most))
}

pub fn targets(setting: &str, sections: &[Section]) -> String {
    let findings = || sections.iter().flat_map(|section| &section.findings);
    let met = findings().filter(|finding| finding.is_met()).count();
    let mut text = format!(
        "{setting}\n\n{met} of {} targets are met.\n\n\
         | Work | Measure | Result | Target | |\n|---|---|---|---|---|\n",
        findings().count(),
    );
    for section in sections {
        let mut title = section.title.as_str();
        for finding in &section.findings {
            let _ = writeln!(text, "| {} | {finding} |", std::mem::take(&mut title));
        }
    }
    text
}

/// Replaces the table on this store's page, and the chart for Redis.
pub fn write_docs(store: Store, setting: &str, sections: &[Section]) -> Result<()> {
    let (begin, end) = ("<!-- targets -->", "<!-- /targets -->");
    let (path, table) = match store {
        Store::Redis => (REDIS_PAGE, summary::table(setting, sections)),
        Store::Postgres => (POSTGRES_PAGE, targets(setting, sections)),
    };
    let root = Path::new(ROOT);
    let mut page = fs::read_to_string(root.join(path))?;
    let found = page.find(begin).zip(page.find(end));
    let (from, to) = found.with_context(|| format!("{path} lacks {begin} or {end}"))?;
    page.replace_range(from + begin.len()..to, &format!("\n{table}\n"));
    fs::write(root.join(path), page)?;
    if store == Store::Redis {
        fs::write(root.join(CHART), chart::draw(sections))?;
    }
    Ok(())
}

/// Three significant digits, or a whole number with its thousands marked.
pub fn number(value: f64) -> String {
    let decimals = [100.0, 10.0, 1.0].iter().filter(|&&step| value < step);
    let decimals = if value == 0.0 { 0 } else { decimals.count() };
    let mut text = format!("{value:.decimals$}");
    if decimals == 0 {
        for place in (1..text.len().saturating_sub(2)).rev().step_by(3) {
            text.insert(place, ',');
        }
    }
    text
}

#[test]
fn numbers_are_short_and_grouped() {
    let texts = [0.0, 0.0123, 1.234, 12.34, 123.4, 1234.0, 1_234_567.0].map(number);
    assert_eq!(
        texts,
        ["0", "0.012", "1.23", "12.3", "123", "1,234", "1,234,567"]
    );
}
