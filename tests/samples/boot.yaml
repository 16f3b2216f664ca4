CloudProvider: metal
ClusterName: shop.example
ConfigBase: file:///srv/store
InstanceGroupName: nodes
InstanceGroupRole: Node
