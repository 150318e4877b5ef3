//! One request on its way to the server, and how a script's outcome answers it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::notices::Readiness;
use super::scripts::Outcome;
use super::session::to_error;
use super::topology::has_restarted;
use super::{Server, names};
use crate::rules::lease::whole_millis;
use crate::store::{
    Acquisition, Attempt, Key, Release, Renewal, StoreError, Takeover, TicketFate, Verdict,
};

pub(super) type Responder<T> = oneshot::Sender<Result<T, StoreError>>;

pub(super) enum Operation {
    Acquire(Attempt, Responder<Verdict>, Option<Readiness>),
    Renew(Renewal, Responder<bool>),
    Release(Release, Responder<bool>),
}

impl Operation {
    pub fn key(&self) -> &Key {
        &self.acquisition().key
    }

    pub fn acquisition(&self) -> &Acquisition {
        match self {
            Self::Acquire(Attempt { acquisition, .. }, ..)
            | Self::Renew(Renewal { acquisition, .. }, _)
            | Self::Release(Release { acquisition, .. }, _) => acquisition,
        }
    }

    pub fn patience(&self) -> Option<Duration> {
        match self {
            Self::Renew(renewal, _) => Some(renewal.patience),
            _ => None,
        }
    }

    pub fn min_stamp(&self) -> Option<u64> {
        match self {
            Self::Renew(renewal, _) => renewal.min_stamp,
            _ => None,
        }
    }

    /// The argument that few operations have, with the flag that tells the script what it is.
    pub fn extra(&self) -> Option<(u8, Arc<str>)> {
        let field_start = |who| names::field_start(who).into();
        match self {
            Self::Acquire(attempt, _, Some(Readiness { ttl, sent_micros })) => {
                let (others, ttl) = (attempt.others_waiting, whole_millis(*ttl));
                Some((b'w', format!("{others} {ttl} {sent_micros}").into()))
            }
            Self::Acquire(attempt, ..) => match (attempt.takeover, attempt.others_waiting) {
                (Some(Takeover::HandOver(who)), _) => Some((b'h', field_start(who))),
                (Some(Takeover::Resume(who)), _) => Some((b't', field_start(who))),
                (None, 0) => None,
                (None, others) => Some((b'w', others.to_string().into())),
            },
            Self::Renew(renewal, _) => renewal.details.map(|details| {
                let (held_for, site) = (details.held_for.as_millis(), details.file_and_line());
                (b'i', format!("{held_for} {} {site}", details.token).into())
            }),
            Self::Release(release, _) => match release.ticket {
                Some(TicketFate::Restore) => Some((b'g', "".into())),
                Some(TicketFate::Remove(who)) => Some((b't', field_start(who))),
                None => release.value.clone().map(|value| (b'v', value)),
            },
        }
    }

    /// About how much it adds to a call.
    pub fn bytes(&self) -> usize {
        let value = match self {
            Self::Release(release, _) => release.value.as_deref(),
            _ => None,
        };
        self.key().len() + value.map_or(0, str::len)
    }

    /// Whoever waited for such an attempt has since released its acquisition.
    pub fn is_abandoned(&self) -> bool {
        matches!(self, Self::Acquire(_, responder, _) if responder.is_closed())
    }

    /// No `outcome` means success. `success` is then the script's stamp, or why the replicas have not
    /// confirmed the script, which was sent after `asked_at`.
    pub fn answer(
        self,
        server: &Server,
        outcome: Option<&Outcome>,
        success: Result<u64, &StoreError>,
        asked_at: Instant,
    ) {
        let success = success.map_err(StoreError::clone);
        match (self, outcome) {
            (Self::Acquire(attempt, responder, _), _) => {
                let verdict = match outcome {
                    None => success.and_then(|stamp| server.grant(&attempt, stamp, asked_at)),
                    // Without the replicas' word the holder's own grant may be void, so this is an
                    // outage and not a refusal.
                    Some(Outcome::Refused { holder, retry_in }) => success
                        .map(|_| Verdict::Refused(server.refusal(&attempt, holder, *retry_in))),
                    Some(Outcome::Done(value)) => {
                        Ok(Verdict::Done(value.as_deref().map(Arc::from)))
                    }
                    Some(Outcome::Restarted { left }) => Err(has_restarted(*left)),
                    Some(outcome) => Err(to_error(outcome)),
                };
                let key = &attempt.acquisition.key;
                respond(responder, server.lasting_errors.judge(key, verdict));
            }
            (Self::Renew(_, responder), None) => respond(responder, success.map(|_| true)),
            (Self::Renew(_, responder), Some(Outcome::Gone)) => respond(responder, Ok(false)),
            // An unconfirmed done marker is on the primary, and sending it again would add nothing.
            (Self::Release(_, responder), None | Some(Outcome::Gone)) => {
                respond(responder, Ok(outcome.is_none()));
            }
            (operation, Some(outcome)) => operation.fail(server, to_error(outcome)),
        }
    }

    pub fn fail(self, server: &Server, error: StoreError) {
        match self {
            Self::Acquire(attempt, responder, _) => {
                let key = &attempt.acquisition.key;
                respond(responder, server.lasting_errors.judge(key, Err(error)));
            }
            Self::Renew(_, responder) | Self::Release(_, responder) => {
                respond(responder, Err(error));
            }
        }
    }
}

fn respond<T>(responder: Responder<T>, answer: Result<T, StoreError>) {
    // Nobody may be waiting any more.
    let _ = responder.send(answer);
}
