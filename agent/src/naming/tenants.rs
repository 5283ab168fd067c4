//! The workflows of the tenants inside a server, and of the server's own work.
//!
//! Each is exactly one level below the server, unless a rule says otherwise. If the server's name
//! leaves no room for that level, it is the server itself.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::IpAddr;

use globset::GlobMatcher;
use tenantry_model::Workflow;

use super::{Namer, SplitBy};
use crate::config::{Pattern, Rule};

const OTHER: &str = "other";
const OWN_WORK: &str = "server:";
/// Stands between a name that had to be changed and the hash of the original.
const HASH_MARK: char = '~';
const HASH_DIGITS: usize = 12;

impl Namer {
    /// The workflow of a PostgreSQL session, from the `ROLE DATABASE` in its process title. It is
    /// the server's own unless that is split by role or by database.
    pub fn session_workflow(&self, server: &Workflow, role_and_database: &str) -> Workflow {
        let by = self.split_of(server);
        if matches!(by, SplitBy::Client | SplitBy::Off) {
            return server.clone();
        }
        if role_and_database.starts_with("walsender ") {
            return own_work(server, "walsender");
        }
        // With a space in either name, nothing says where the role ends.
        let is_word = |text: &str| !text.is_empty() && !text.contains(' ');
        let words = role_and_database.split_once(' ');
        let Some((role, database)) = words.filter(|(a, b)| is_word(a) && is_word(b)) else {
            return tenant(server, role_and_database);
        };
        match self.config.rules.iter().find(|rule| matches_session(rule, server, role, database)) {
            Some(rule) => rule.workflow.clone(),
            None => tenant(server, if by == SplitBy::Role { role } else { database }),
        }
    }

    /// Each network that has a rule, with its prefix length. The longest prefixes come first, and
    /// of several rules for one network only the first is there.
    pub fn address_rules(&self) -> impl Iterator<Item = (IpAddr, u8, &Workflow)> {
        let mut rules = BTreeMap::new();
        for Rule { pattern, workflow } in &self.config.rules {
            if let Pattern::Address(subnet) = pattern {
                rules.entry((Reverse(subnet.prefix), subnet.network)).or_insert(workflow);
            }
        }
        rules.into_iter().map(|((Reverse(prefix), network), workflow)| (network, prefix, workflow))
    }
}

fn matches_session(rule: &Rule, server: &Workflow, role: &str, database: &str) -> bool {
    let Pattern::Session(session) = &rule.pattern else { return false };
    let matches = |glob: &Option<GlobMatcher>, name| glob.iter().all(|glob| glob.is_match(name));
    session.server.covers(server)
        && matches(&session.role, role)
        && matches(&session.database, database)
}

/// The workflow of one of PostgreSQL's own processes, by the first word of its title.
pub fn process_workflow(server: &Workflow, first_word: &str) -> Workflow {
    let what = match first_word {
        "walwriter" => "wal-writer",
        "walreceiver" => "wal-receiver",
        "background" => "background-writer",
        "logical" => "logical-replication",
        "startup" => "recovery",
        "io" => "io-worker",
        word => word,
    };
    own_work(server, what)
}

/// The workflow of a caller that no agent and no rule knows.
pub fn address_workflow(server: &Workflow, address: IpAddr) -> Workflow {
    child(server, &address.to_canonical().to_string())
}

/// The row for the tenants beyond the cap.
pub fn other_tenants(server: &Workflow) -> Workflow {
    child(server, OTHER)
}

/// The workflow of work that a server does for no one tenant.
pub fn own_work(server: &Workflow, what: &str) -> Workflow {
    child(server, &format!("{OWN_WORK}{}", one_level(what)))
}

/// A name that cannot be used as it is gets a hash of the original, since replacing or cutting off
/// characters could otherwise turn it into another tenant's.
fn tenant(server: &Workflow, name: &str) -> Workflow {
    let room = Workflow::MAX_BYTES.saturating_sub(server.as_str().len() + 1);
    let Some(room_before_hash) = room.checked_sub(1 + HASH_DIGITS) else { return server.clone() };
    let readable = one_level(name);
    let is_reserved = matches!(name, "" | "." | ".." | OTHER) || name.starts_with(OWN_WORK);
    if readable == name && !is_reserved && !name.contains(HASH_MARK) && name.len() <= room {
        return child(server, name);
    }
    let readable = readable[..readable.floor_char_boundary(room_before_hash)].replace(':', "_");
    let hash = blake3::hash(name.as_bytes()).to_hex();
    child(server, &format!("{readable}{HASH_MARK}{}", &hash[..HASH_DIGITS]))
}

fn one_level(text: &str) -> String {
    text.replace(|character| !Workflow::allows_in_part(character), "_")
}

fn child(server: &Workflow, part: &str) -> Workflow {
    format!("{server}/{part}").parse().unwrap_or_else(|_| server.clone())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::naming::tests::namer;

    fn named(name: &str) -> Workflow {
        name.parse().unwrap()
    }

    fn session(namer: &Namer, server: &str, title: &str) -> String {
        namer.session_workflow(&named(server), title).to_string()
    }

    #[test]
    fn a_session_is_named_by_its_role_unless_a_setting_says_otherwise() {
        let namer = namer(
            "split = [{ workflow = 'a', by = 'database' }, { workflow = 'b', by = 'off' }]
             rule = [{ server = 'a', role = 'etl', workflow = 'batch' },
                     { server = 'b', role = 'etl', workflow = 'batch' }]",
        );
        assert_eq!(session(&namer, "pg", "shop orders"), "pg/shop");
        assert_eq!(session(&namer, "a", "shop orders"), "a/orders");
        assert_eq!(session(&namer, "a", "etl orders"), "batch");
        assert_eq!(session(&namer, "b", "etl orders"), "b");
    }

    #[test]
    fn the_first_rule_that_matches_in_full_wins() {
        let namer = namer(
            "rule = [{ server = 'pg', role = 'bi_*', database = 'dw', workflow = 'reports' },
                     { role = 'bi_*', server = 'pg', workflow = 'bi' },
                     { server = 'pg2', database = 'test*', workflow = 'ci' }]",
        );
        assert_eq!(session(&namer, "pg", "bi_ann dw"), "reports");
        assert_eq!(session(&namer, "pg/16", "bi_a/b test"), "bi");
        assert_eq!(session(&namer, "pg2", "bi_ann test"), "ci");
        assert_eq!(session(&namer, "pg2", "bi_ann shop"), "pg2/bi_ann");
        assert_eq!(namer.name("/bi_ann".as_ref()).workflow, named("bi_ann"));
    }

    #[test]
    fn names_with_spaces_match_no_rule_and_stay_whole() {
        let namer = namer("rule = [{ server = 'pg', role = '*', workflow = 'all' }]");
        assert!(session(&namer, "pg", "shop eu orders").starts_with("pg/shop_eu_orders~"));
        assert!(session(&namer, "pg", "shop ").starts_with("pg/shop_~"));
    }

    #[test]
    fn the_servers_own_work_is_named_apart() {
        let (namer, pg) =
            (namer("rule = [{ server = 'pg', role = '*', workflow = 'all' }]"), named("pg"));
        for title in ["walsender replica", "walsender replica shop"] {
            assert_eq!(session(&namer, "pg", title), "pg/server:walsender");
        }
        assert_eq!(process_workflow(&pg, "checkpointer"), named("pg/server:checkpointer"));
        assert_eq!(process_workflow(&pg, "startup"), named("pg/server:recovery"));
        assert_eq!(process_workflow(&pg, "../x"), named("pg/server:.._x"));
        assert_eq!(other_tenants(&pg), named("pg/other"));
    }

    #[test]
    fn addresses_are_canonical_and_the_longest_prefix_comes_first() {
        let of = |address: &str| address_workflow(&named("kv"), address.parse().unwrap());
        assert_eq!(
            [of("::ffff:10.0.0.1"), of("fd00::1")],
            ["kv/10.0.0.1", "kv/fd00::1"].map(named)
        );
        let namer = namer(
            "rule = [{ address = '10.0.0.0/8', workflow = 'a' }, { unit = 'x', workflow = 'b' },
                     { address = '10.0.0.7', workflow = 'c' }, { address = '10.0.0.0/8', workflow = 'd' }]",
        );
        let rules = namer.address_rules().map(|(net, bits, to)| format!("{net}/{bits} {to}"));
        assert_eq!(Vec::from_iter(rules), ["10.0.0.7/32 c", "10.0.0.0/8 a"]);
    }

    #[test]
    fn a_server_with_no_room_for_a_child_keeps_its_tenants() {
        for server in [named("a/b/c/d/e/f/g/h"), named(&"a".repeat(195))] {
            assert_eq!(tenant(&server, "shop"), server);
            assert_eq!(other_tenants(&server), server);
            assert_eq!(own_work(&server, "x"), server);
        }
    }

    const USERS_TEXT: &str = "(other|server:|\\.|/|~|_| |é|a{90}|.){0,4}";

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 4000, ..Default::default() })]

        #[test]
        fn each_name_gets_a_child_of_its_own(server in "(s{1,25}/){0,6}pg", a in USERS_TEXT, b in USERS_TEXT) {
            let server = named(&server);
            let workflow = tenant(&server, &a);
            let (parent, part) = workflow.as_str().rsplit_once('/').unwrap();
            prop_assert_eq!(parent, server.as_str());
            prop_assert!(part != OTHER && !part.starts_with(OWN_WORK));
            // Not even a role that is called what another has been turned into.
            for other in [&*b, part, &one_level(&a), &format!("{a}x")] {
                prop_assert_eq!(tenant(&server, other) == workflow, other == a);
            }
        }
    }
}
