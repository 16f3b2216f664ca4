/* Keeps apart the code that one command runs and another never does. The kernel maps a program in large pieces, so
 * code that lies among what runs counts as resident.
 *
 * The first pattern that matches a function's name takes it. A generic function's name ends with the crate that it was
 * made for, though others share it, so a crate counts only if more of the name follows. */
SECTIONS {
  /* Equal functions are merged under one of their names, so the name of such a small one says nothing. */
  .text.shared : {
    *(.text.*7raw_vec* .text.*5btree* .text.*_9hashbrown* .text.*13drop_in_place* .text.*_10hyper_util* .text.*10maybe_done*)
    *(.text.*3Vec*4push* .text.*3Vec*7reserve* .text.*5mutex* .text.*_15futures_channel* .text.*_5hyper6client*)
  }
  .text.fleet : {
    *(.text.*7nodeupd5fleet* .text.*3cli5fleet* .text.*3cli10controller* .text.*3cli8identify*)
    *(.text.*_4kube[0-9]* .text.*_11kube_client[0-9]* .text.*_9kube_core[0-9]* .text.*_12kube_runtime[0-9]*)
    *(.text.*_11k8s_openapi[0-9]* .text.*_4jiff[0-9]* .text.*_9jiff_core[0-9]* .text.*_13jsonpath_rust[0-9]*)
    *(.text.*_4pest[0-9]* .text.*_10json_patch[0-9]* .text.*_11serde_value[0-9]*)
  }
  .text.tools : {
    *(.text.*8userdata* .text.*7nodeupd5check* .text.*6bundle* .text.*3cli6manual* .text.*3cli4plan*)
    *(.text.*_7similar[0-9]* .text.*_8schemars[0-9]* .text.*_11clap_mangen[0-9]* .text.*_13clap_complete[0-9]*)
    *(.text.*_9indicatif[0-9]* .text.*_17annotate_snippets[0-9]* .text.*_9addr2line[0-9]* .text.*_5gimli[0-9]*)
  }
  .text.expressions : {
    *(.text.*_3cel[0-9]* .text.*_10antlr4rust[0-9]*)
    *(.text.*_14regex_automata[0-9]* .text.*_12regex_syntax[0-9]* .text.*_12aho_corasick[0-9]*)
  }
  .text.aks : { *(.text.*6source3aks*) }
  .text.kops : { *(.text.*6source4kops* .text.*5fetch5store*) }
  .text.daemon : {
    *(.text.*7nodeupd6engine* .text.*7nodeupd6daemon* .text.*7nodeupd9diagnosis* .text.*7nodeupd6report*)
    *(.text.*7nodeupd5state6record* .text.*5fetch6assets* .text.*4host7systemd* .text.*4host5probe* .text.*3cli3run)
    *(.text.*_4zbus[0-9]* .text.*_2h2[0-9]* .text.*_7zlib_rs[0-9]*)
  }
  .text.tls : {
    *(.text.*_11x509_parser[0-9]* .text.*_5rcgen[0-9]* .text.*_6webpki[0-9]* .text.*_6rustls[0-9]*)
    *libaws_lc_sys*:(.text .text.*)
  }
} INSERT AFTER .text;
