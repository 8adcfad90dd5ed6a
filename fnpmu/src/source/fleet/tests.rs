use super::sums::EventSums;
use super::*;
use crate::model::{Quality, Scope};
use crate::source::ClientArgs;

#[test]
fn a_name_cannot_end_its_string() {
    let function = [matcher("function=a\"} or up{x=\"\\\n").unwrap()];
    let queries = Queries {
        common: &function,
        function: &[],
        window: Duration::from_secs(60),
        by: "",
    };
    let query = queries.state("m");
    assert!(
        query.contains(r#"{function="a\"} or up{x=\"\\\n"}"#),
        "{query}"
    );
    assert!(
        query.contains(r#"m{function=~"a\"\\} or up\\{x=\"\\\\\n|"}"#),
        "{query}"
    );
    for bad in ["tier", "=x", "a b=c", "a\"}=c", "1a=c"] {
        assert!(matcher(bad).is_err(), "{bad}");
    }
}

#[test]
fn rounding_a_few_calls_leaves_their_mean_alone() {
    let faults = EventSums {
        calls: 2.4,
        total: 240.0,
        own: 12.0,
        self_calls: 1.2,
        error: 0.0,
    };
    let sums = Sums {
        calls: 2.4,
        probed_calls: 2.4,
        probed_seconds: 58.7,
        watched_seconds: 60.0,
        wall_seconds: Some(2.4e-3),
        events: [("faults".into(), faults)].into(),
        ..Sums::default()
    };
    let function = sums.into_function(Function::default());
    let means = [Scope::Total, Scope::Own].map(|scope| function.events["faults"].per_call(scope));
    assert_eq!(means, [Some(100.0), Some(10.0)]);
    assert_eq!(function.wall_ns.per_call(Scope::Total), Some(1e6));
    assert_eq!(function.wall_ns.per_call(Scope::Own), None);
    assert_eq!(function.cpu_ns.per_call(Scope::Total), None);
    assert!(!function.is_partly_probed());
}

/// The row of a function that was probed for 3 s of a minute.
fn windowed(calls: f64, error: Option<f64>) -> Function {
    let faults = EventSums {
        calls,
        total: calls * 4.0,
        error: 0.3,
        ..EventSums::default()
    };
    let sums = Sums {
        calls,
        error,
        probed_calls: calls / 20.0,
        probed_seconds: 3.0,
        watched_seconds: 60.0,
        events: [("faults".into(), faults)].into(),
        ..Sums::default()
    };
    sums.into_function(Function::default())
        .since(&Function::default())
}

#[test]
fn a_sampled_function_without_calls_is_neither_exact_nor_fully_probed() {
    for error in [None, Some(1.0), Some(query::UNBOUNDED)] {
        let function = windowed(0.0, error);
        assert_eq!(function.coverage(), 0.05);
        assert_ne!(function.calls_quality(), Quality::Exact, "{error:?}");
    }
}

#[test]
fn the_error_metrics_give_the_quality_of_counts_and_of_means() {
    let qualities =
        [0.0, 0.02, query::UNBOUNDED].map(|it| windowed(6000.0, Some(it)).calls_quality());
    assert_eq!(
        qualities,
        [Quality::Exact, Quality::Estimate, Quality::AtLeast]
    );
    let faults = windowed(6000.0, Some(0.0)).events["faults"]
        .measured()
        .unwrap();
    assert!(faults.uncertain);
    let means = [Scope::Total, Scope::Own].map(|scope| faults.per_call(scope));
    assert_eq!(means, [Some(4.0), None]);
}

#[test]
fn the_default_window_holds_four_scrapes() {
    let minutes = [0.0, 15.4, 30.0, 59.2, 121.0].map(|it| window_for(it).as_secs() / 60);
    assert_eq!(minutes, [1, 1, 2, 4, 8]);
}

#[test]
fn only_an_address_of_a_web_server_is_taken() {
    let client = ClientArgs::default().client(Duration::MAX).unwrap();
    let is_taken = |address| Prometheus::new(address, client.clone()).is_ok();
    assert!(
        [
            "metrics",
            "metrics:9091",
            "https://a:b@metrics/prom/",
            "[::1]:9090"
        ]
        .into_iter()
        .all(is_taken)
    );
    assert!(
        ![
            "",
            "ftp://metrics",
            "metrics:x",
            "http://metrics/?a=b",
            "a b"
        ]
        .into_iter()
        .any(is_taken)
    );
}
