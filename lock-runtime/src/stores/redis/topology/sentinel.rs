//! Asks the sentinels who the primary is, and whether they are replacing it.
//!
//! All of them are asked, also those that the URL does not list: until a new primary is announced,
//! only the sentinel that leads a failover shows it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::explain::parse;
use super::routes::{ONLY_SLOT, Shard};
use super::sentinel_groups::{FirstChoice, Listed, Membership};
use super::{Address, Connector, ControlConnection, Routes, error_text};
use crate::store::{Identity, Severity, StoreError};
use crate::stores::redis::wire::{Value, cmd};

const LOOKUP_PERIOD: Duration = Duration::from_millis(500);
const MIN_LOOKUP_GAP: Duration = Duration::from_millis(20);

/// A sentinel that has been silent this long is taken for dead, and not for a busy leader.
const SILENCE_LIMIT: Duration = Duration::from_secs(1);

pub(super) fn routes(
    name: String,
    seeds: Vec<Address>,
    connector: Arc<Connector>,
    identity: Arc<Identity>,
) -> Arc<Routes> {
    let discovery = Discovery {
        name: name.into(),
        seeds: seeds.into_iter().collect(),
        connector,
        sentinels: HashMap::default(),
        followed: None,
        newest: None,
    };
    let run = move |routes| Box::pin(discovery.run(routes)) as _;
    Routes::new(1, Some(Box::new(run)), identity)
}

/// What one sentinel says.
struct View {
    asked_at: Instant,
    membership: Membership,
    /// Rises with each failover.
    epoch: u64,
    shard: Shard,
    /// It is about to promote a replica, or has done so and not yet announced it.
    is_replacing: bool,
    peers: Vec<Address>,
}

/// A primary, a replica or a sentinel, as a sentinel describes it.
type Instance = HashMap<String, String>;

fn has_flag(instance: &Instance, flag: &str) -> bool {
    (instance.get("flags")).is_some_and(|flags| flags.split(',').any(|set| set == flag))
}

fn address_of(instance: &Instance) -> Option<Address> {
    Some(Address::Tcp {
        host: instance.get("ip")?.clone(),
        port: instance.get("port")?.parse().ok()?,
    })
}

async fn ask(control: &mut ControlConnection, name: &str) -> Result<View, StoreError> {
    let asked_at = Instant::now();
    let about = |subject| cmd("SENTINEL").arg(subject).arg(name).take();
    let questions = [
        about("MASTER"),
        about("GET-MASTER-ADDR-BY-NAME"),
        about("REPLICAS"),
        about("SENTINELS"),
        cmd("SENTINEL").arg("MYID").take(),
    ];
    let answers = control.ask(questions).await;
    let address = &control.address;
    let [master, announced, replicas, peers, id] =
        answers.map_err(|error| about_login(address, error))?;
    if let Value::ServerError(error) = &master {
        let text = error_text(error);
        if text.contains("unknown command") {
            let message =
                format!("{address} is not a sentinel; list the sentinels, or use redis://");
            return Err(StoreError::invalid(message));
        } else if text.contains("No such master") {
            return Err(StoreError::invalid(format!(
                "the sentinel {address} knows no primary named `{name}`; see SENTINEL MASTERS"
            )));
        }
    }
    let master: Instance = parse(master).map_err(|error| about_login(address, error))?;
    let (host, port): (String, u16) = parse(announced)?;
    let primary = Address::Tcp { host, port };
    let replicas: Vec<Instance> = parse(replicas)?;
    let count =
        |counts: &dyn Fn(&Instance) -> bool| replicas.iter().map(|r| u32::from(counts(r))).sum();
    let could_be_promoted = |replica: &Instance| {
        !has_flag(replica, "s_down")
            && replica
                .get("slave-priority")
                .is_none_or(|priority| priority != "0")
    };
    let peers: Vec<Instance> = parse(peers)?;
    let nodes = replicas.iter().chain([&master]).filter_map(address_of);
    Ok(View {
        asked_at,
        membership: Membership {
            id: parse(id)?,
            peer_ids: (peers.iter().filter_map(|peer| peer.get("runid").cloned())).collect(),
            primary: primary.clone(),
            nodes: nodes.chain([primary.clone()]).collect(),
        },
        epoch: (master
            .get("config-epoch")
            .and_then(|epoch| epoch.parse().ok()))
        .unwrap_or(0),
        // After the announcement the flag stays for a while, on the old primary's entry.
        is_replacing: has_flag(&master, "failover_in_progress")
            && address_of(&master).as_ref() == Some(&primary),
        shard: Shard {
            primary,
            slots: vec![ONLY_SLOT],
            listed_replicas: count(&|_| true),
            promotable_replicas: count(&could_be_promoted),
        },
        peers: peers.iter().filter_map(address_of).collect(),
    })
}

fn about_login(sentinel: &Address, error: StoreError) -> StoreError {
    if !["AUTH", "WRONGPASS"]
        .iter()
        .any(|code| error.message.contains(code))
    {
        return error;
    }
    StoreError::new(
        Severity::Permanent,
        format!(
            "the sentinel {sentinel} refused the login; sentinels take their own, from the URL's \
             `sentinel_password` and `sentinel_username` options"
        ),
    )
}

#[derive(Default)]
struct Peer {
    /// Away while a question is open.
    control: Option<ControlConnection>,
    open_since: Option<Instant>,
    last: Option<Result<View, StoreError>>,
}

impl Peer {
    fn view(&self) -> Option<&View> {
        let is_silent = self
            .open_since
            .is_some_and(|since| since.elapsed() > SILENCE_LIMIT);
        self.last.as_ref()?.as_ref().ok().filter(|_| !is_silent)
    }

    /// Whether its first answer may still come.
    fn is_awaited(&self) -> bool {
        self.last.is_none()
            && self
                .open_since
                .is_none_or(|since| since.elapsed() <= SILENCE_LIMIT)
    }
}

type Questions = JoinSet<(ControlConnection, Result<View, StoreError>)>;

struct Discovery {
    name: Arc<str>,
    seeds: HashSet<Address>,
    connector: Arc<Connector>,
    sentinels: HashMap<Address, Peer>,
    /// A sentinel of the deployment that the client uses. Those of any other are ignored.
    followed: Option<Membership>,
    /// The highest epoch that has been published, and its primary.
    newest: Option<(u64, Address)>,
}

impl Discovery {
    async fn run(mut self, routes: Arc<Routes>) {
        let mut questions = Questions::new();
        loop {
            self.ask_around(&mut questions);
            let mut next_round = std::pin::pin!(async {
                sleep(MIN_LOOKUP_GAP).await;
                routes.next_lookup(LOOKUP_PERIOD).await;
            });
            loop {
                tokio::select! {
                    () = &mut next_round => break,
                    Some(Ok((control, answer))) = questions.join_next() => {
                        self.record(control, answer);
                        self.report(&routes);
                    }
                }
            }
        }
    }

    /// Asks each sentinel that has no question open.
    fn ask_around(&mut self, questions: &mut Questions) {
        let known = self.known();
        self.sentinels.retain(|address, _| known.contains(address));
        for address in known {
            let sentinel = self.sentinels.entry(address.clone()).or_default();
            if sentinel.open_since.is_none() {
                sentinel.open_since = Some(Instant::now());
                let mut control = (sentinel.control.take())
                    .unwrap_or_else(|| ControlConnection::new(address, &self.connector));
                let name = Arc::clone(&self.name);
                questions.spawn(async move {
                    let answer = ask(&mut control, &name).await;
                    (control, answer)
                });
            }
        }
    }

    fn is_followed(&self, view: &View) -> bool {
        (self.followed.as_ref()).is_some_and(|followed| followed.is_with(&view.membership))
    }

    /// The answers from the deployment that the client follows.
    fn views(&self) -> impl Iterator<Item = &View> + Clone {
        let all = self.sentinels.values().filter_map(Peer::view);
        all.filter(|view| self.is_followed(view))
    }

    /// The sentinels in the URL and the followed ones' peers. While none answers, none is forgotten.
    fn known(&self) -> HashSet<Address> {
        let mut known = self.seeds.clone();
        known.extend(self.views().flat_map(|view| view.peers.iter().cloned()));
        let is_cut_off = self.views().next().is_none();
        for (address, sentinel) in &self.sentinels {
            if is_cut_off || sentinel.view().is_some_and(|view| self.is_followed(view)) {
                known.insert(address.clone());
            }
        }
        known
    }

    fn choose_deployment(&mut self) -> Result<(), StoreError> {
        let seeds = self
            .seeds
            .iter()
            .filter_map(|seed| self.sentinels.get(seed));
        let answers = seeds.clone().filter_map(Peer::view);
        let listed = Listed {
            answers: answers.map(|view| &view.membership).collect(),
            count: self.seeds.len(),
            awaits_more: seeds.clone().any(Peer::is_awaited),
        };
        let still_answers = self.views().next().is_some();
        let chosen = match &self.followed {
            Some(followed) => listed.successor(followed, still_answers),
            None => match listed.first_choice() {
                FirstChoice::Follow(chosen) => Some(chosen),
                FirstChoice::Wait => return Ok(()),
                FirstChoice::Tie => return Err(self.different_deployments()),
            },
        };
        if let Some(chosen) = chosen {
            (self.followed, self.newest) = (Some(chosen.clone()), None);
        } else if !still_answers && !listed.answers.is_empty() {
            return Err(self.different_deployments());
        }
        Ok(())
    }

    fn different_deployments(&self) -> StoreError {
        let answers = self.sentinels.iter().filter_map(|(address, sentinel)| {
            Some(format!(
                "{address} names {}",
                sentinel.view()?.shard.primary
            ))
        });
        StoreError::transient(format!(
            "the listed sentinels belong to different deployments ({}); restore those that are \
             down, or correct the URL",
            answers.collect::<Vec<_>>().join(", ")
        ))
    }

    fn record(&mut self, control: ControlConnection, answer: Result<View, StoreError>) {
        if let Some(sentinel) = self.sentinels.get_mut(&control.address) {
            *sentinel = Peer {
                control: Some(control),
                open_since: None,
                last: Some(answer),
            };
        }
    }

    fn report(&mut self, routes: &Routes) {
        if let Err(error) = self.choose_deployment() {
            return routes.note_agreement(Err(error));
        }
        let Some(best) = self.views().max_by_key(|view| (view.epoch, view.asked_at)) else {
            if let Some(failure) = self.common_failure() {
                routes.note_agreement(Err(failure));
            }
            return;
        };
        let settled = self.settled_since(best);
        // A lower epoch is old news from a sentinel that was cut off, unless a majority holds it, as
        // it does once the sentinels have been set up afresh.
        let is_news = self.newest.as_ref().is_none_or(|(epoch, primary)| {
            best.epoch > *epoch || best.shard.primary == *primary || settled.is_ok()
        });
        if is_news {
            let mut shard = best.shard.clone();
            for view in self.views().filter(|view| view.epoch == best.epoch) {
                shard.listed_replicas = shard.listed_replicas.max(view.shard.listed_replicas);
                shard.promotable_replicas = shard
                    .promotable_replicas
                    .max(view.shard.promotable_replicas);
            }
            let newest = (best.epoch, shard.primary.clone());
            (self.followed, self.newest) = (Some(best.membership.clone()), Some(newest));
            routes.publish(&[shard]);
        }
        routes.note_agreement(settled);
    }

    /// The most telling error, once every sentinel has failed.
    fn common_failure(&self) -> Option<StoreError> {
        let failures =
            (self.sentinels.values()).map(|sentinel| sentinel.last.as_ref()?.as_ref().err());
        let failures: Vec<_> = failures.collect::<Option<_>>()?;
        let telling = failures
            .into_iter()
            .max_by_key(|error| error.severity != Severity::Transient);
        telling.cloned().map(StoreError::before_sending)
    }

    /// The moment since which a majority has answered, with no sentinel replacing the primary.
    fn settled_since(&self, best: &View) -> Result<Instant, StoreError> {
        let current = self.views().filter(|view| view.epoch == best.epoch);
        if current
            .clone()
            .any(|view| view.is_replacing || view.shard.primary != best.shard.primary)
        {
            return Err(StoreError::transient("a failover is under way"));
        }
        let answered = (self.views().map(|view| &view.membership.id))
            .collect::<HashSet<_>>()
            .len();
        let total = self
            .views()
            .map(|view| view.peers.len() + 1)
            .max()
            .unwrap_or(1);
        let awaits_one = (self.known().iter())
            .any(|address| self.sentinels.get(address).is_none_or(Peer::is_awaited));
        if answered <= total / 2 || (awaits_one && answered < total) {
            return Err(StoreError::transient(format!(
                "only {answered} of {total} sentinels answer; restore the others"
            )));
        }
        Ok(self
            .views()
            .map(|view| view.asked_at)
            .min()
            .unwrap_or(best.asked_at))
    }
}
