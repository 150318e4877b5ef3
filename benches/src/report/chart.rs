//! An SVG with a panel of bars for each core row.

use std::collections::HashSet;

use super::{Section, number};
use crate::plan::{Measure, Role};

const COLUMNS: usize = 2;
const PANEL_WIDTH: usize = 450;
const PANEL_HEIGHT: usize = 200;
const LABEL_WIDTH: usize = 185;
const LONGEST_BAR: f64 = 200.0;
const LINE_HEIGHT: usize = 20;
const HEADING_HEIGHT: usize = 36;

pub fn draw(sections: &[Section]) -> String {
    let charted = sections.iter().filter(|section| section.charted);
    let panels: Vec<_> = charted.enumerate().map(panel).collect();
    let width = COLUMNS * PANEL_WIDTH;
    let height = HEADING_HEIGHT + panels.len().div_ceil(COLUMNS) * PANEL_HEIGHT;
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="sans-serif" font-size="12">
<rect width="100%" height="100%" fill="white"/>
<text x="12" y="22" font-size="14">Lock cycles a second, median of the rounds. Longer is better; each panel has its own scale.</text>
{}
</svg>
"#,
        panels.join("\n"),
    )
}

fn panel((index, section): (usize, &Section)) -> String {
    let series = section.series.iter();
    let mut rates: Vec<_> = series.map(|s| (s.median(Measure::Rate), s)).collect();
    rates.sort_by(|a, b| b.0.total_cmp(&a.0));
    let mut drawn = HashSet::new();
    rates.retain(|(_, series)| drawn.insert(&series.name));

    let bars = rates.iter().enumerate().map(|(line, (rate, series))| {
        let color = match series.role {
            Role::Ours => "#d9480f",
            Role::Peer => "#4c6ef5",
            Role::Reference => "#adb5bd",
        };
        let (y, length) = (28 + line * LINE_HEIGHT, rate / rates[0].0 * LONGEST_BAR);
        format!(
            r#"<g transform="translate({LABEL_WIDTH} {y})">
<text x="-6" y="12" text-anchor="end">{}</text>
<rect width="{length:.1}" height="15" fill="{color}"/><text x="{:.1}" y="12">{}</text></g>"#,
            series.name,
            length + 5.0,
            number(*rate),
        )
    });
    format!(
        r#"<g transform="translate({} {})"><text x="12" y="18" font-weight="bold">{}</text>
{}
</g>"#,
        index % COLUMNS * PANEL_WIDTH,
        HEADING_HEIGHT + index / COLUMNS * PANEL_HEIGHT,
        section.title,
        bars.collect::<Vec<_>>().join("\n"),
    )
}
