//! The short table of the core rows, for the performance page.

use std::fmt::Write;

use super::{Comparison, Section, figure, number};
use crate::measure::Series;
use crate::plan::Measure::{self, ClientCpu, ServerCpu, WaitP99};

/// A line for each target, except that one for the server's time shares the line of its row.
pub fn table(setting: &str, sections: &[Section]) -> String {
    let mut text = format!(
        "{setting}\n\n\
         | Work | Ours | Best peer | Ratio | Target | Client µs/cycle | Server µs/cycle |\n\
         |---|--:|---|--:|---|---|---|\n"
    );
    for section in sections.iter().filter(|section| section.is_core) {
        let mut title = section.title.as_str();
        let comparisons = section.comparisons();
        for comparison in comparisons.filter(|c| c.target.measure != ServerCpu) {
            let Comparison { ours, other, .. } = comparison;
            let (measure, finding) = (comparison.target.measure, comparison.finding());
            let work = match std::mem::take(&mut title) {
                "" if ours.name != "ours" => &ours.name,
                title => title,
            };
            let _ = writeln!(
                text,
                "| {} | {} | {} ({}) | {}x {} | {} {} | {} |",
                work,
                with_unit(ours, measure),
                with_unit(other, measure),
                other.name,
                number(finding.value),
                comparison.error(),
                finding.target(),
                finding.verdict(),
                processor_time(section, &comparison),
            );
        }
    }
    text
}

fn with_unit(series: &Series, measure: Measure) -> String {
    match measure {
        WaitP99 => format!("p99 {} ms", figure(series, measure)),
        _ => format!("{}/s", figure(series, measure)),
    }
}

/// Two cells, which are empty where waiting and not the processor sets the pace.
fn processor_time(section: &Section, of_line: &Comparison<'_>) -> String {
    if section.is_contended {
        return " | ".to_owned();
    }
    let both = |Comparison { ours, other, .. }: &Comparison<'_>, measure| {
        format!(
            "{} against {}",
            figure(ours, measure),
            figure(other, measure)
        )
    };
    let mut comparisons = section.comparisons();
    let server = match comparisons.find(|c| c.target.measure == ServerCpu) {
        None => both(of_line, ServerCpu),
        // The peer that costs the server least need not be the fastest.
        Some(judged) => {
            let finding = judged.finding();
            format!(
                "{} ({}): {}x, {} {}",
                both(&judged, ServerCpu),
                judged.other.name,
                number(finding.value),
                finding.target(),
                finding.verdict(),
            )
        }
    };
    format!("{} | {server}", both(of_line, ClientCpu))
}
