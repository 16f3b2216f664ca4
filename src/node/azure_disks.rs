//! The udev rules that give Azure's disks stable names under `/dev/disk/azure`.
//!
//! The identifiers, properties and link names are those of Azure's `azure-vm-utils`, on which its disk driver relies.

use super::HEADER;

pub const PATH: &str = "/etc/udev/rules.d/80-azure-disk.rules";

/// The steps of the rules. Each is a label that other rules jump to.
const SCSI: &str = "scsi";
const LOCAL_1: &str = "nvme_direct_v1";
const LOCAL_2: &str = "nvme_direct_v2";
const REMOTE: &str = "nvme_remote_v1";
const IDENTIFY: &str = "nvme_id";
const LINK: &str = "symlink";
const END: &str = "end";

const HAS_NAMESPACE: &str = r#"ATTRS{nsid}=="?*""#;

pub fn rules() -> String {
    let rules = [dispatch(), scsi(), nvme(), links(), vec![label(END)]].concat();
    format!("{HEADER}{}\n", rules.join("\n"))
}

fn dispatch() -> Vec<String> {
    let models = [
        ("Microsoft NVMe Direct Disk", LOCAL_1),
        ("Microsoft NVMe Direct Disk v2", LOCAL_2),
        ("MSFT NVMe Accelerator v1.0", REMOTE),
    ];
    let mut rules = vec![jump(r#"ACTION!="add|change""#, END), jump(r#"SUBSYSTEM!="block""#, END)];
    rules.extend(
        models.map(|(model, step)| {
            jump(&format!(r#"KERNEL=="nvme*", {HAS_NAMESPACE}, ENV{{ID_MODEL}}=="{model}""#), step)
        }),
    );
    rules.extend([jump(r#"ENV{ID_VENDOR}=="Msft", ENV{ID_MODEL}=="Virtual_Disk""#, SCSI), goto(END)]);
    rules
}

/// A SCSI disk's kind follows from its controller and its LUN.
fn scsi() -> Vec<String> {
    let controller = |letter: char| format!(r#"ATTRS{{device_id}}=="{{f8b3781{letter}-1e82-4818-a1c3-63d806ec15bb}}""#);
    let ide = |position: &str| format!(r#"ATTRS{{device_id}}=="?00000000-{position}-*""#);
    let no_lun = set("LUN", "");
    let lun = |devtype: &str, device: &str| {
        let program = format!("/bin/sh -c 'readlink /sys/class/block/%k/{device}|cut -d: -f4'");
        format!(r#"ENV{{DEVTYPE}}=="{devtype}", PROGRAM="{program}", {}"#, set("LUN", "$result"))
    };
    let first_controller = |number: &str, kind: &str| {
        jump(&format!("{}, {}, {}, {no_lun}", controller('a'), is("LUN", number), set("TYPE", kind)), LINK)
    };
    let mut rules = vec![
        label(SCSI),
        jump(&format!("{}, {}", ide("0000"), set("TYPE", "os")), LINK),
        lun("partition", "../device"),
        lun("disk", "device"),
        jump(&format!("{}, {}, {no_lun}", ide("0001"), set("TYPE", "resource")), LINK),
        first_controller("0", "os"),
        first_controller("1", "resource"),
    ];
    rules.extend(['b', 'c', 'd'].map(|letter| jump(&format!("{}, {}", controller(letter), set("TYPE", "data")), LINK)));
    rules.push(goto(END));
    rules
}

fn nvme() -> Vec<String> {
    let lun_from_namespace = r#"PROGRAM="/bin/sh -ec 'echo $$((%s{nsid}-2))'""#;
    vec![
        label(LOCAL_1),
        label(LOCAL_2),
        format!("{HAS_NAMESPACE}, {}, {}", set("TYPE", "local"), set("SERIAL", "$env{ID_SERIAL_SHORT}")),
        goto(IDENTIFY),
        label(REMOTE),
        // Twice as long as the host goes on retrying.
        format!(r#"ENV{{DEVTYPE}}=="disk", {HAS_NAMESPACE}, ATTR{{queue/io_timeout}}="240000""#),
        jump(&format!(r#"ATTRS{{nsid}}=="1", {}"#, set("TYPE", "os")), IDENTIFY),
        format!("{HAS_NAMESPACE}, {}, {lun_from_namespace}, {}", set("TYPE", "data"), set("LUN", "$result")),
        label(IDENTIFY),
        format!(r#"{HAS_NAMESPACE}, IMPORT{{program}}="/usr/sbin/azure-nvme-id --udev""#),
    ]
}

fn links() -> Vec<String> {
    let mut rules = vec![label(LINK)];
    for (devtype, suffix) in [("disk", ""), ("partition", "-part%n")] {
        let link = |condition: String, below: String| {
            format!(
                r#"ENV{{DEVTYPE}}=="{devtype}", {condition}, SYMLINK+="disk/azure/$env{{AZURE_DISK_TYPE}}{below}{suffix}""#
            )
        };
        rules.push(link(is("TYPE", "os|resource|root"), String::new()));
        rules.extend(["INDEX", "LUN", "NAME", "SERIAL"].map(|property| {
            let below = format!("/by-{}/$env{{AZURE_DISK_{property}}}", property.to_lowercase());
            link(format!("{}, {}", is("TYPE", "?*"), is(property, "?*")), below)
        }));
    }
    rules
}

fn is(property: &str, pattern: &str) -> String {
    format!(r#"ENV{{AZURE_DISK_{property}}}=="{pattern}""#)
}

fn set(property: &str, value: &str) -> String {
    format!(r#"ENV{{AZURE_DISK_{property}}}="{value}""#)
}

fn label(step: &str) -> String {
    format!(r#"LABEL="azure_disk_{step}""#)
}

fn goto(step: &str) -> String {
    format!(r#"GOTO="azure_disk_{step}""#)
}

fn jump(rule: &str, step: &str) -> String {
    format!("{rule}, {}", goto(step))
}
