//! Holds this workspace to its layout.

use std::path::Path;

use hawser_layout::{normal_dependencies, packages};

fn here() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn assert_no_cycles(name: &str) {
    let packages = packages(here()).unwrap();
    let package = packages.iter().find(|package| package.name == name).expect("no such package");
    let report: String = package.cycles().unwrap().iter().map(ToString::to_string).collect();
    assert!(report.is_empty(), "move what these share into a file of its own:\n{report}");
}

macro_rules! cycle_tests {
    ($($test:ident: $package:literal,)*) => {
        const CHECKED_PACKAGES: &[&str] = &[$($package),*];
        $(
            #[test]
            fn $test() {
                assert_no_cycles($package);
            }
        )*
    };
}

cycle_tests! {
    bench_has_no_cycles: "hawser-bench",
    dataplane_has_no_cycles: "hawser-dataplane",
    e2e_has_no_cycles: "hawser-e2e",
    health_has_no_cycles: "hawser-health",
    layout_has_no_cycles: "hawser-layout",
    net_has_no_cycles: "hawser-net",
    proxy_has_no_cycles: "hawser",
    rig_has_no_cycles: "hawser-rig",
    sim_has_no_cycles: "hawser-sim",
}

#[test]
fn every_package_is_checked_for_cycles() {
    for package in packages(here()).unwrap() {
        let name = package.name.as_str();
        assert!(CHECKED_PACKAGES.contains(&name), "add {name} to cycle_tests!");
    }
}

/// Returns the dependencies of `package` that belong to the control plane.
fn control_plane_dependencies(package: &str) -> Vec<String> {
    let mut names = normal_dependencies(here(), package).unwrap();
    names.retain(|name| ["hawser-health", "hyper", "rustls", "tokio"].contains(&name.as_str()));
    names.sort();
    names.dedup();
    names
}

#[test]
fn the_data_plane_builds_without_the_control_planes_dependencies() {
    let found = control_plane_dependencies("hawser-dataplane");
    assert!(found.is_empty(), "hawser-dataplane depends on {found:?}");
}

#[test]
fn the_dependency_check_finds_the_control_planes_dependencies_in_the_proxy() {
    assert_eq!(control_plane_dependencies("hawser"), ["hawser-health", "hyper", "rustls", "tokio"]);
}
