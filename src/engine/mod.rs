//! Brings the machine in line with a plan. Knows resources, and nothing of Kubernetes or clouds.
