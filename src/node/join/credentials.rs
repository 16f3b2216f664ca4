//! kubelet keeps the kubeconfig and the certificates that it made, whatever it is given later. These commands run
//! before it starts, and so also serve a reboot and a rollback.

use crate::digest::Digest;
use crate::pki;

/// kubelet writes its kubeconfig again from the bootstrap one, and keeps its certificate.
pub fn follow_server(server: &str, kubeconfig: &str) -> Vec<String> {
    let script = r#"grep -qsxF -- "    server: $1" "$2" || rm -f "$2""#;
    ["/bin/sh", "-c", script, "sh", server, kubeconfig].map(String::from).into()
}

/// Makes kubelet use the token again if no CA is left of those at its last start. A bundle that only gains or loses
/// one is the same cluster's, whose token has probably expired. The files removed are links to the certificates.
pub fn follow_ca(bundle: &str, folder: &str, kubeconfig: &str) -> Vec<String> {
    let script = r#"folder=$1 kubeconfig=$2 note=$1/trusted-cas; shift 2; \
        if [ -s "$note" ] && ! printf '%s\n' "$@" | grep -qxFf "$note"; then \
        rm -f "$folder"/kubelet-*-current.pem "$kubeconfig"; fi; \
        mkdir -p "$folder"; printf '%s\n' "$@" >"$note.new" && mv "$note.new" "$note""#;
    let script = script.split("\\\n").map(str::trim_start).collect::<String>();
    let digests = pki::certificates(bundle).into_iter().map(|certificate| Digest::of(certificate).to_string());
    ["/bin/sh", "-c", &script, "sh", folder, kubeconfig].map(String::from).into_iter().chain(digests).collect()
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::process::Command;

    use super::*;

    #[test]
    fn credentials_are_forgotten_only_for_another_clusters_ca() {
        let folder = tempfile::tempdir().unwrap();
        let paths = ["kubelet-client-current.pem", "kubeconfig"].map(|name| folder.path().join(name));
        for (cas, are_kept) in [("a", true), ("a", true), ("ab", true), ("b", true), ("c", false), ("c", true)] {
            paths.iter().for_each(|path| fs::write(path, "").unwrap());
            let bundle: String = cas.bytes().map(|ca| pki::encode("CERTIFICATE", &[ca])).collect();
            let words = follow_ca(&bundle, folder.path().to_str().unwrap(), paths[1].to_str().unwrap());
            assert!(Command::new(&words[0]).args(&words[1..]).status().unwrap().success());
            assert_eq!(paths.each_ref().map(|path| path.exists()), [are_kept; 2], "{cas}");
        }
    }
}
