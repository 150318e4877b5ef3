use std::fs::{self, File};

use lock_runtime::{Client, Topic};
use lock_tests::{Cluster, Options, ReplicaSet, Server, eventually};

use crate::support::{cycle, open, patient, restricted};

async fn messages(client: &Client, topic: Topic) -> String {
    let findings = client.check().await.unwrap().into_iter();
    let on_topic = findings.filter(|finding| finding.topic == topic);
    on_topic.map(|finding| finding.to_string() + "\n").collect()
}

#[tokio::test]
async fn a_sound_server_has_no_findings_and_is_left_as_it_was() {
    let set = ReplicaSet::start_with(1, &Options::default().config("appendonly yes"));
    assert_eq!(open(set.url()).check().await.unwrap(), []);
    assert_eq!(set.primary().keys(), [""; 0]);
}

#[tokio::test]
async fn eviction_replicas_and_persistence_are_reported() {
    let server = Server::with_args(&["--maxmemory-policy", "volatile-lru"]);
    let client = open(server.url());
    assert_eq!(messages(&client, Topic::Eviction).await, "");
    server.run(("CONFIG", "SET", "maxmemory", "1gb"));
    assert!(
        messages(&client, Topic::Eviction)
            .await
            .contains("volatile-lru")
    );
    assert!(
        messages(&client, Topic::Persistence)
            .await
            .contains("appendonly")
    );
    assert!(
        messages(&client, Topic::Replicas)
            .await
            .contains("no replica")
    );
    let demanding = patient(Client::builder(server.url()).replicas(2));
    assert!(
        messages(&demanding, Topic::Replicas)
            .await
            .contains("replicas(2)")
    );
}

#[tokio::test]
async fn each_missing_right_is_named() {
    let server = Server::start();
    for (changes, advice) in [
        (&["-zadd", "-time"][..], "`+time +zadd`"),
        (&["resetkeys"], "`~lock:*`"),
        (
            &["resetkeys", "~lock:*"],
            "not shared with Java readers; grant `~{lock:*`",
        ),
        (&["resetchannels"], "&lock:*"),
        (&["resetchannels", "&lock:*"], "&redisson_rwlock:*"),
        (&["-info"], "`+info`"),
    ] {
        let found = messages(&restricted(&server, changes), Topic::Acl).await;
        assert!(found.contains(advice), "{changes:?}: {found}");
    }
}

#[tokio::test]
async fn every_primary_of_a_cluster_is_checked() {
    let cluster = Cluster::start(0);
    let odd_one = &cluster.nodes[2];
    odd_one.run(("CONFIG", "SET", "maxmemory", "1gb"));
    odd_one.run(("CONFIG", "SET", "maxmemory-policy", "allkeys-lru"));
    let found = messages(&open(cluster.url()), Topic::Eviction).await;
    assert!(
        found.starts_with(&odd_one.addr().to_string()) && found.lines().count() == 1,
        "{found}"
    );
}

#[tokio::test]
async fn the_first_lock_warns_once_of_eviction_and_of_missing_channels() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let logger = tracing_subscriber::fmt().with_writer(File::create(file.path()).unwrap());
    logger.init();
    let sound = Server::start();
    let risky = Server::with_args(&["--maxmemory", "1gb", "--maxmemory-policy", "allkeys-lru"]);
    let warnings = |server: &Server| {
        let (log, address) = (
            fs::read_to_string(file.path()).unwrap(),
            format!("\"{}\"", server.addr()),
        );
        let about_it = log.lines().filter(|line| line.contains(&address));
        about_it.map(String::from).collect::<Vec<_>>()
    };

    let clients = [open(sound.url()), restricted(&risky, &["resetchannels"])];
    for _ in 0..2 {
        for client in &clients {
            cycle(client, "a").await;
            client.check().await.unwrap();
        }
        eventually("the warnings are logged", async || {
            warnings(&risky).len() >= 2
        })
        .await;
    }
    let lines = warnings(&risky);
    assert_eq!(lines.len(), 2, "{lines:?}");
    assert!(
        lines[0].contains("allkeys-lru") && lines[1].contains("waiters poll"),
        "{lines:?}"
    );
    assert_eq!(warnings(&sound), [""; 0]);
}
