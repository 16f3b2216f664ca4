/* Keeps apart the code that one command runs and another never does. The kernel maps a program in large pieces, so
 * code that lies among what runs counts as resident. The first pattern that matches a function's name takes it. */
SECTIONS {
  .text.fleet : {
    *(.text.*7nodeupd5fleet* .text.*3cli5fleet* .text.*3cli10controller* .text.*3cli8identify*)
    *(.text.*_4kube* .text.*_11kube_client* .text.*_9kube_core* .text.*_12kube_runtime* .text.*_11k8s_openapi*)
    *(.text.*_4jiff* .text.*_13jsonpath_rust* .text.*_4pest* .text.*_10json_patch* .text.*_11serde_value*)
  }
  .text.tools : {
    *(.text.*8userdata* .text.*7nodeupd5check* .text.*6report6bundle* .text.*3cli6manual*)
    *(.text.*_7similar* .text.*_8schemars* .text.*_11clap_mangen* .text.*_13clap_complete* .text.*_9indicatif*)
  }
  .text.expressions : { *(.text.*_3cel* .text.*antlr*) }
  .text.aws_sdk : { *(.text.*aws_sdk_* .text.*aws_smithy_* .text.*_10aws_config* .text.*_11aws_runtime*) }
  .text.tls : { *(.text.*_6rustls* .text.*_6webpki* .text.*_11x509_parser* .text.*_5rcgen*) *libaws_lc_sys*:(.text .text.*) }
  .text.aks : { *(.text.*6source3aks*) }
  .text.kops : { *(.text.*6source4kops*) }
  .text.daemon : {
    *(.text.*7nodeupd6engine* .text.*7nodeupd6daemon* .text.*7nodeupd9diagnosis* .text.*7nodeupd6report*)
    *(.text.*_4zbus* .text.*_2h2* .text.*_12clap_builder*)
  }
} INSERT AFTER .text;
