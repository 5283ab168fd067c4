//! The pages of the manual that are generated: the commands from their help, and the config keys
//! from their doc comments.

use syn::{Attribute, Expr, Field, Item, Lit, LitStr, Meta, Type};
use tenantry_tests::*;

const REWRITE: &str = "TENANTRY_TEST_REWRITE_DOCS=1 cargo xtask test --only host reference::";

fn assert_current(page: &str, title: &str, body: &str) {
    let text = format!("# {title}\n\n<!-- Generated. To update it, run: {REWRITE} -->\n\n{body}");
    let file = format!("../docs/reference/{page}");
    if std::env::var_os("TENANTRY_TEST_REWRITE_DOCS").is_some() {
        write(&file, &text);
    }
    assert!(read(&file) == text, "docs/reference/{page} is stale. To update it, run:\n{REWRITE}");
}

/// An argument, a flag or a subcommand, with its description.
type Row = (String, String);

/// What `--help` prints.
#[derive(Default)]
struct Help {
    about: String,
    usage: String,
    commands: Vec<Row>,
    arguments: Vec<Row>,
}

impl Help {
    fn of(command: &str) -> Self {
        let text = words(&binary(), &format!("{command} --help")).env_clear().ok();
        let (mut help, mut section) = (Self::default(), "");
        for line in text.lines().filter(|line| !line.trim().is_empty()) {
            let words = line.trim();
            let rows = if section == "Commands" { &mut help.commands } else { &mut help.arguments };
            match line.len() - line.trim_start().len() {
                0 if words.starts_with("Usage: ") => help.usage = words["Usage: ".len()..].into(),
                0 if words.ends_with(':') => section = words.trim_end_matches(':'),
                0 if help.usage.is_empty() => help.about += &format!(" {words}"),
                0 => help.about = format!("{}. {words}", help.about.trim_end_matches('.')),
                _ if section.is_empty() => help.usage += &format!("\n{words}"),
                2 | 6 => {
                    let (term, description) = words.split_once("  ").unwrap_or((words, ""));
                    rows.push((term.into(), description.trim().into()));
                }
                _ => {
                    let starts_line = words.starts_with("- ") || words == "Possible values:";
                    let description = &mut rows.last_mut().expect("a row to continue").1;
                    if !description.is_empty() {
                        *description += if starts_line { "<br>" } else { " " };
                    }
                    *description += words;
                }
            }
        }
        help.commands.retain(|(name, _)| name != "help");
        help.arguments.retain(|(term, _)| !term.ends_with("--help"));
        help
    }
}

fn cell(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ").replace('|', "\\|")
}

/// Describes a command and its subcommands, without the flags that it inherits.
fn describe_command(page: &mut String, command: &str, about: &str, inherited: &[Row]) {
    let mut help = match command {
        // These pass all arguments on, `--help` too.
        " hadoop fs" | " hadoop jar" => {
            Help { usage: format!("tenantry{command} [ARGUMENTS]..."), ..Help::default() }
        }
        _ => Help::of(command),
    };
    let about = if help.about.is_empty() { about } else { help.about.trim() };
    let level = if command.matches(' ').count() > 1 { "###" } else { "##" };
    let about = about.trim_end_matches('.');
    *page += &format!("\n{level} tenantry{command}\n\n{about}.\n\n```text\n{}\n```\n", help.usage);
    help.arguments.retain(|row| !inherited.contains(row));
    if !help.arguments.is_empty() {
        *page += "\n| argument | description |\n|---|---|\n";
    }
    for (term, description) in &help.arguments {
        let description = cell(description).replace("=]", "]").replace('*', "\\*");
        *page += &format!("| `{}` | {description} |\n", cell(term));
    }
    if command.is_empty() {
        *page += "\n| command | description |\n|---|---|\n";
        for (name, about) in &help.commands {
            *page += &format!("| [`{name}`](#tenantry-{name}) | {} |\n", cell(about));
        }
    }
    let inherited = [inherited, &help.arguments].concat();
    for (name, about) in &help.commands {
        describe_command(page, &format!("{command} {name}"), about, &inherited);
    }
}

#[test]
fn the_page_of_commands_is_current() {
    let mut page = String::from(
        "This page has the `--help` of every command. A command also takes the options of the commands \
         above it.\n[Using the CLI](cli.md) covers privileges, exit codes and output.\n",
    );
    describe_command(&mut page, "", "", &[]);
    assert_current("commands.md", "Commands and flags", &page);
}

struct ConfigFile {
    title: &'static str,
    introduction: &'static str,
    source: &'static str,
    /// Each TOML table, and the struct that it is read into.
    tables: &'static [(&'static str, &'static str)],
}

const CONFIG_FILES: [ConfigFile; 4] = [
    ConfigFile {
        title: "Agent config",
        introduction: "`/etc/tenantry/agent.toml`, or the file that `--config` names. \
                       [Workflows](workflows.md#naming-rules) has an example.",
        source: "agent/src/config.rs",
        tables: &[("top level", "Config"), ("`[[rule]]`", "WrittenRule"), ("`[[split]]`", "Split")],
    },
    ConfigFile {
        title: "Limits file",
        introduction: "For `tenantry limit apply`. \
                       [Cap a workload](../guides/cap-a-workload.md#keep-limits-in-git) has an example.",
        source: "controller/src/limits/file.rs",
        tables: &[("`[[limit]]`", "Entry")],
    },
    ConfigFile {
        title: "Policy file",
        introduction: "For `tenantry policy apply`. [Policies](policies.md) describes each kind.",
        source: "crates/policy/src/rules.rs",
        tables: &[("top level", "WrittenRules"), ("`[workflow.NAME]`", "WrittenSpec")],
    },
    ConfigFile {
        title: "Scenario file",
        introduction: "For `tenantry simulate`. See [the simulator](simulator.md).",
        source: "crates/policy/src/simulator/scenario.rs",
        tables: &[
            ("top level", "Written"),
            ("`[[group]]`", "Group"),
            ("`[[limp]]`", "Limp"),
            ("`[[reweight]]`", "Reweight"),
        ],
    },
];

fn doc_line(attribute: &Attribute) -> Option<String> {
    let Meta::NameValue(pair) = &attribute.meta else { return None };
    let Expr::Lit(syn::ExprLit { lit: Lit::Str(line), .. }) = &pair.value else { return None };
    pair.path.is_ident("doc").then(|| line.value())
}

/// A field's key in the file, and whether serde lets it be left out.
fn key_of(field: &Field) -> (String, bool) {
    let mut key = field.ident.as_ref().expect("a named field").to_string();
    let mut is_optional =
        matches!(&field.ty, Type::Path(it) if it.path.segments[0].ident == "Option");
    for attribute in field.attrs.iter().filter(|attribute| attribute.path().is_ident("serde")) {
        let parsed = attribute.parse_nested_meta(|option| {
            let value = option.value().and_then(|value| value.parse::<LitStr>());
            is_optional |= option.path.is_ident("default");
            if option.path.is_ident("rename") {
                key = value?.value();
            }
            Ok(())
        });
        parsed.expect("serde's options");
    }
    (key, is_optional)
}

/// A row for each doc comment, which may end in `[default: …]` or `[required]`. A field without one
/// shares the row before it, whose comment must name it.
fn describe_table(source: &syn::File, name: &str) -> String {
    let fields = source.items.iter().find_map(|item| match item {
        Item::Struct(found) if found.ident == name => Some(&found.fields),
        _ => None,
    });
    let mut rows: Vec<(String, bool, String)> = Vec::new();
    for field in fields.unwrap_or_else(|| panic!("there is no struct {name}")) {
        let (key, is_optional) = key_of(field);
        // A limit's rates have the names of their control points for keys.
        let key = if (name, &*key) == ("Entry", "rates") { "POINT".into() } else { key };
        let (key, doc) =
            (format!("`{key}`"), String::from_iter(field.attrs.iter().flat_map(doc_line)));
        match rows.last_mut() {
            _ if !doc.is_empty() => rows.push((key, is_optional, doc)),
            Some((keys, _, doc)) if doc.contains(&key) => *keys += &format!(", {key}"),
            _ => panic!("the key {key} of {name} needs a doc comment"),
        }
    }
    let row = |(keys, is_optional, doc): &(String, bool, String)| {
        let (description, default) = match doc.strip_suffix(']').and_then(|it| it.rsplit_once(" ["))
        {
            Some((description, note)) => (description, note.trim_start_matches("default: ")),
            None => (doc.as_str(), if *is_optional { "none" } else { "required" }),
        };
        format!("| {keys} | {default} | {} |\n", cell(description))
    };
    rows.iter().map(row).collect()
}

#[test]
fn the_page_of_config_keys_is_current() {
    let mut page = String::from(
        "All config files are TOML, and an unknown key is an error. Daemons other than the agent have no \
         config file:\nthey take [flags](commands.md), as do queues and their owners.\n",
    );
    for ConfigFile { title, introduction, source, tables } in CONFIG_FILES {
        let source = syn::parse_file(&read(format!("../{source}"))).unwrap();
        page += &format!("\n## {title}\n\n{introduction}\n");
        for (table, name) in tables {
            let rows = describe_table(&source, name);
            page += &format!("\n| key ({table}) | default | description |\n|---|---|---|\n{rows}");
        }
    }
    assert_current("config.md", "Config keys", &page);
}
