//! Reads format 1 undo records, left by an agent before an upgrade. Field names are as stored.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;

use serde::{Deserialize, Serialize};
use tenantry_probes::DeviceNumber;

use super::Record;
use crate::host::systemd::{manager, unit_files};
use crate::overrides::cgroup::{self, CgroupOverrides};
use crate::overrides::properties::key;
use crate::overrides::settings::{
    DEFAULT_CPU_PERIOD, DiskLimit, Setting, Target, UNLIMITED, Writer,
};
use crate::overrides::unit::{self, DropIn, UnitOverrides};

#[derive(Deserialize)]
pub enum Format1 {
    Knob { knob: StoredSetting, theirs: Values, ours: [Values; 2], had_drop_in: bool },
    Pen { dir: OsString },
    Controller { dir: OsString, name: String },
}

#[derive(Deserialize)]
pub struct StoredSetting {
    dir: OsString,
    is_v1: bool,
    dial: SettingKind,
    writer: Writer,
}

#[derive(Clone, Copy, Deserialize)]
enum SettingKind {
    Cpu,
    Weight,
    #[serde(untagged)]
    Disk(DiskLimit),
}

/// By device, or under the key `cpu`.
type Values = BTreeMap<String, Allowance>;

#[derive(Clone, Copy, Deserialize)]
pub struct Allowance {
    amount: Option<u64>,
    period: u64,
}

/// Disk limits that were set as a unit's properties, which only format 1 has.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct UnitDiskLimits {
    unit: String,
    limit: DiskLimit,
    /// Each device, with its owner's value.
    devices: Vec<(String, u64)>,
    had_drop_in: bool,
}

impl From<Format1> for Record {
    fn from(record: Format1) -> Self {
        match record {
            Format1::Pen { dir } => Self::V1Child { dir },
            Format1::Controller { dir, name } => Self::Controller { dir, name },
            Format1::Knob { knob, theirs, ours, had_drop_in } => {
                migrate(knob, &theirs, &ours, had_drop_in)
            }
        }
    }
}

fn migrate(
    StoredSetting { dir, is_v1, dial, writer }: StoredSetting,
    theirs: &Values,
    ours: &[Values],
    had_drop_in: bool,
) -> Record {
    let target = Target { dir, is_v1, writer };
    let owner = |key: &str| {
        theirs.get(key).copied().unwrap_or(Allowance { amount: None, period: DEFAULT_CPU_PERIOD })
    };
    let amount = |allowance: Allowance| allowance.amount.unwrap_or(UNLIMITED);
    let all_ours = |key: &str, value: &dyn Fn(Allowance) -> u64| {
        ours.iter().filter_map(|one| one.get(key).copied()).map(value).collect()
    };
    let keys: BTreeSet<_> = ours.iter().flat_map(Values::keys).collect();

    let Some(name) = target.unit() else {
        let one = |setting, key: &str, value: &dyn Fn(Allowance) -> u64| cgroup::Override {
            setting,
            owner: value(owner(key)),
            ours: all_ours(key, value),
        };
        let overrides = match dial {
            SettingKind::Cpu => vec![
                one(Setting::CpuQuota, "cpu", &amount),
                one(Setting::CpuPeriod, "cpu", &|it| it.period),
            ],
            SettingKind::Weight => vec![one(Setting::CpuWeight, "cpu", &amount)],
            SettingKind::Disk(limit) => keys
                .iter()
                .filter_map(|key| {
                    Some(one(Setting::Disk(limit, DeviceNumber::parse(key)?), key, &amount))
                })
                .collect(),
        };
        return Record::Cgroup(target, CgroupOverrides(overrides));
    };
    let per_second =
        |it: Allowance| it.amount.map_or(UNLIMITED, |quota| quota * 1_000_000 / it.period.max(1));
    let (setting, value): (_, &dyn Fn(Allowance) -> u64) = match dial {
        SettingKind::Cpu => (Setting::CpuQuota, &per_second),
        SettingKind::Weight => (Setting::CpuWeight, &amount),
        SettingKind::Disk(limit) => {
            let devices = keys.into_iter().map(|key| (key.clone(), amount(owner(key)))).collect();
            return Record::UnitDiskLimits(UnitDiskLimits {
                unit: name.into(),
                limit,
                devices,
                had_drop_in,
            });
        }
    };
    let owner = value(owner("cpu"));
    let owner_drop_in = had_drop_in.then(|| drop_in(name, setting, owner));
    let ours = all_ours("cpu", value);
    let one = unit::Override {
        setting,
        owner,
        owner_drop_in,
        owner_in_kernel: None,
        cgroup: None,
        configured: None,
        ours,
        version: None,
    };
    Record::Unit(target, UnitOverrides(vec![one]))
}

/// Format 1 kept only whether there was one.
fn drop_in(unit: &str, setting: Setting, value: u64) -> DropIn {
    let written = match (setting, value) {
        (_, UNLIMITED) => String::new(),
        (Setting::CpuQuota, _) => format!("{}%", value / unit::PERCENT),
        (_, 0) => "idle".into(),
        _ => value.to_string(),
    };
    DropIn {
        text: format!("[{}]\n{}={written}\n", manager::type_of(unit), key(setting)),
        value,
        version: 0,
    }
}

impl UnitDiskLimits {
    pub fn undo(&self) -> anyhow::Result<()> {
        let property =
            ["IOReadBandwidthMax", "IOWriteBandwidthMax", "IOReadIOPSMax", "IOWriteIOPSMax"]
                [self.limit as usize];
        let unit = manager::load(&self.unit)?;
        if unit.is_some() {
            let values: Vec<_> = self
                .devices
                .iter()
                .map(|(device, value)| (format!("/dev/block/{device}"), *value))
                .collect();
            manager::set(&self.unit, property, values)?;
        }
        let drop_in = unit_files::runtime_drop_in(
            &self.unit,
            property,
            unit.is_some_and(|unit| unit.is_transient),
        );
        if self.had_drop_in { Ok(()) } else { unit_files::remove_drop_in(&drop_in) }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::MetadataExt;

    use super::*;

    /// Undoes a v1 quota that went from `-1` to half a core, in a cgroup that has this one now.
    fn undone_from(quota: &str, period: &str) -> [String; 2] {
        let dir = tempfile::tempdir().unwrap();
        let (bytes, inode) =
            (dir.path().as_os_str().as_encoded_bytes(), dir.path().metadata().unwrap().ino());
        let format_1 = format!(
            r#"{{"format":1,"contents":{{"Knob":{{
                "knob":{{"dir":{{"Unix":{bytes:?}}},"is_v1":true,"dial":"Cpu","writer":{{"Agent":{inode}}}}},
                "theirs":{{"cpu":{{"amount":null,"period":100000}}}},
                "ours":[{{}},{{"cpu":{{"amount":10,"period":20}}}}],"had_drop_in":false}}}}}}"#
        );
        let files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"].map(|name| dir.path().join(name));
        let record = dir.path().join("record");
        fs::write(&record, format_1).unwrap();
        fs::write(&files[0], quota).unwrap();
        fs::write(&files[1], period).unwrap();
        Record::load(&record).unwrap().undo(&record).unwrap();
        files.map(|file| fs::read_to_string(file).unwrap())
    }

    #[test]
    fn our_value_is_taken_back_and_anybody_elses_is_kept() {
        assert_eq!(undone_from("10", "20"), ["-1", "100000"]);
        assert_eq!(undone_from("30", "90"), ["30", "90"]);
    }

    #[test]
    fn every_kind_of_record_opens() {
        let knob = |dial: &str, writer: &str, key: &str| {
            let values =
                |amount: u64| format!(r#"{{"{key}":{{"amount":{amount},"period":100000}}}}"#);
            format!(
                r#"{{"Knob":{{"knob":{{"dir":{{"Unix":[47]}},"is_v1":false,"dial":"{dial}","writer":{writer}}},
                    "theirs":{},"ours":[{{}},{}],"had_drop_in":true}}}}"#,
                values(60_000),
                values(20_000)
            )
        };
        let open = |text: &str| Record::from(serde_json::from_str::<Format1>(text).unwrap());
        let (agent, unit) = (r#"{"Agent":7}"#, r#"{"Systemd":"a.service"}"#);

        let Record::Unit(_, UnitOverrides(quota)) = open(&knob("Cpu", unit, "cpu")) else {
            panic!()
        };
        assert_eq!((quota[0].owner, quota[0].ours.first()), (600_000, Some(&200_000)));
        assert_eq!(quota[0].owner_drop_in.as_ref().unwrap().text, "[Service]\nCPUQuota=60%\n");
        let Record::Cgroup(_, CgroupOverrides(disk)) = open(&knob("Reads", agent, "8:16")) else {
            panic!()
        };
        let sdb = DeviceNumber::parse("8:16").unwrap();
        assert_eq!(
            (disk[0].setting, disk[0].owner),
            (Setting::Disk(DiskLimit::Reads, sdb), 60_000)
        );
        let Record::UnitDiskLimits(limits) = open(&knob("ReadBytes", unit, "8:16")) else {
            panic!()
        };
        assert_eq!(limits.devices, [("8:16".into(), 60_000)]);
        assert_eq!(open(r#"{"Pen":{"dir":{"Unix":[47]}}}"#), Record::V1Child { dir: "/".into() });
        let controller = open(r#"{"Controller":{"dir":{"Unix":[47]},"name":"io"}}"#);
        assert_eq!(controller, Record::Controller { dir: "/".into(), name: "io".into() });
    }
}
