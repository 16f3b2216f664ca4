//! `azure.json`, which the cloud provider's node parts and the registry's credential provider read.

use serde_json::{Map, Value};

use super::message::Message;
use crate::problem::Result;

pub const PATH: &str = "/etc/kubernetes/azure.json";

/// Holds the service principal's secret, so it is not `Debug`.
#[derive(Default)]
pub struct AzureJson(Map<String, Value>);

const INSTANCE_METADATA: &str = "useInstanceMetadata";

impl AzureJson {
    pub fn read(config: &mut Message) -> Result<Self> {
        let mut file = Self::default();
        config.message("auth_config", |auth| file.identity(auth))?;
        config.message("cluster_config", |cluster| file.cluster(cluster))?;
        file.set("providerVaultName", "");
        file.set("providerKeyName", "k8s");
        file.set("providerKeyVersion", "");
        Ok(file)
    }

    pub fn uses_instance_metadata(&self) -> bool {
        self.0.get(INSTANCE_METADATA) == Some(&Value::Bool(true))
    }

    pub fn render(&self) -> String {
        format!("{:#}\n", Value::Object(self.0.clone()))
    }

    fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.0.insert(key.to_owned(), value.into());
    }

    fn copy(&mut self, from: &mut Message, names: &[(&str, &str)]) -> Result<()> {
        for (field, key) in names {
            self.set(key, from.text(field)?.unwrap_or_default());
        }
        Ok(())
    }

    fn identity(&mut self, auth: &mut Message) -> Result<()> {
        let names = [
            ("tenant_id", "tenantId"),
            ("subscription_id", "subscriptionId"),
            ("service_principal_id", "aadClientId"),
            ("assigned_identity_id", "userAssignedIdentityID"),
        ];
        self.copy(auth, &names)?;
        let secret = auth.base64("service_principal_secret")?.unwrap_or_default();
        self.set("aadClientSecret", secret.trim_end_matches('\n'));
        self.set("useManagedIdentityExtension", auth.is_on("use_managed_identity_extension")?);
        Ok(())
    }

    fn cluster(&mut self, cluster: &mut Message) -> Result<()> {
        let names = [
            ("resource_group", "resourceGroup"),
            ("primary_availability_set", "primaryAvailabilitySetName"),
            ("primary_scale_set", "primaryScaleSetName"),
        ];
        self.copy(cluster, &names)?;
        let location = cluster.text("location")?.unwrap_or_default();
        self.set("cloud", cloud(&location));
        self.set("location", location);
        let kind = cluster.choice("vm_type", "VM_TYPE", &["STANDARD", "VMSS"])?;
        self.set("vmType", kind.unwrap_or_default().to_lowercase());
        self.set(INSTANCE_METADATA, cluster.is_on("use_instance_metadata")?);
        cluster.message("cluster_network_config", |network| self.network(network))?;
        cluster.message("load_balancer_config", |balancer| self.load_balancer(balancer))?;
        cluster.message("cloud_provider_config", |tuning| self.tuning(tuning))
    }

    fn network(&mut self, network: &mut Message) -> Result<()> {
        let names = [
            ("vnet_name", "vnetName"),
            ("vnet_resource_group", "vnetResourceGroup"),
            ("subnet", "subnetName"),
            ("security_group_name", "securityGroupName"),
            ("route_table", "routeTableName"),
        ];
        self.copy(network, &names)?;
        network.unimplemented(&["core_dns_service_ip"])
    }

    fn load_balancer(&mut self, balancer: &mut Message) -> Result<()> {
        let sku = balancer.choice("load_balancer_sku", "LOAD_BALANCER_SKU", &["BASIC", "STANDARD"])?;
        self.set("loadBalancerSku", sku.unwrap_or_default().to_lowercase());
        self.set("disableOutboundSNAT", balancer.is_on("disable_outbound_snat")?);
        let excluded = balancer.flag("exclude_master_from_standard_load_balancer")?;
        self.set("excludeMasterFromStandardLB", excluded.unwrap_or(true));
        self.set("maximumLoadBalancerRuleCount", balancer.integer("max_load_balancer_rule_count")?.unwrap_or(148));
        Ok(())
    }

    fn tuning(&mut self, tuning: &mut Message) -> Result<()> {
        let mut set = |key: &str, value: Value| self.set(&format!("cloudProvider{key}"), value);
        set("BackoffMode", tuning.text("backoff_mode")?.as_deref().unwrap_or("v2").into());
        for (field, key) in [("backoff", "Backoff"), ("rate_limit", "RateLimit")] {
            set(key, tuning.flag(field)?.unwrap_or(true).into());
        }
        for (field, key, default) in [
            ("backoff_retries", "BackoffRetries", 6),
            ("backoff_duration", "BackoffDuration", 5),
            ("rate_limit_bucket", "RateLimitBucket", 100),
            ("rate_limit_bucket_write", "RateLimitBucketWrite", 100),
        ] {
            set(key, tuning.integer(field)?.unwrap_or(default).into());
        }
        for (field, key, default) in [
            ("backoff_exponent", "BackoffExponent", 0.0),
            ("backoff_jitter", "BackoffJitter", 0.0),
            ("rate_limit_qps", "RateLimitQPS", 10.0),
            ("rate_limit_qps_write", "RateLimitQPSWrite", 10.0),
        ] {
            set(key, tuning.number(field)?.unwrap_or(default).into());
        }
        Ok(())
    }
}

/// The sovereign clouds are told by their regions' names.
fn cloud(location: &str) -> &'static str {
    match location.replace(char::is_whitespace, "").to_lowercase().as_str() {
        "germanycentral" | "germanynortheast" => "AzureGermanCloud",
        region if region.starts_with("china") => "AzureChinaCloud",
        region if region.starts_with("usgov") || region.starts_with("usdod") => "AzureUSGovernmentCloud",
        _ => "AzurePublicCloud",
    }
}
