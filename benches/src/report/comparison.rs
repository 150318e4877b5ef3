//! The two contenders that a target compares.

use super::{Finding, figure, unit};
use crate::measure::{Ratio, Series};
use crate::plan::{Against, Role, Target};

pub struct Comparison<'a> {
    pub target: &'a Target,
    pub ours: &'a Series,
    pub other: &'a Series,
}

impl<'a> Comparison<'a> {
    /// `None` if a contender that the target needs was left out of the run.
    pub fn of(target: &'a Target, series: &'a [Series]) -> Option<Self> {
        let others = series.iter().filter(|series| match &target.against {
            Against::BestPeer => series.role == Role::Peer,
            Against::BestOf(names) => names.contains(&series.name.as_str()),
            Against::Contender(name) => series.name == *name,
        });
        Some(Self {
            target,
            ours: series.iter().find(|series| series.name == target.subject)?,
            other: Series::best(others, target.measure)?,
        })
    }

    fn ratio(&self) -> Ratio {
        self.ours.ratio_to(self.other, self.target.measure)
    }

    pub fn error(&self) -> String {
        format!("±{:.0}%", self.ratio().error * 100.0)
    }

    pub fn finding(&self) -> Finding {
        let Self { ours, other, .. } = self;
        let Target { measure, bound, .. } = *self.target;
        let what = match ours.name.strip_prefix("ours").unwrap_or(&ours.name) {
            "" => unit(measure).0.to_owned(),
            how => format!("{}: {}", how.trim_start_matches(", "), unit(measure).0),
        };
        let ratio = self.ratio().value;
        let finding = if measure.less_is_better() {
            Finding::at_most(what, ratio, bound)
        } else {
            Finding::at_least(what, ratio, bound)
        };
        finding.ratio(format!(
            "{}; {} against {}: {}",
            self.error(),
            figure(ours, measure),
            figure(other, measure),
            other.name,
        ))
    }
}
