use unicode_width::UnicodeWidthStr;

use super::*;

#[test]
fn units_round_without_hiding_anything() {
    let amounts = [
        0.0,
        0.00002,
        0.004,
        0.9996,
        48.004,
        999.6,
        2002.0,
        99_999.6,
        999_600.0,
        f64::NAN,
    ];
    assert_eq!(
        amounts.map(units::amount),
        [
            "0", "2e-5", "0.004", "1.00", "48.0", "1,000", "2,002", "100k", "1.00M", "-"
        ]
    );
    let times = [0.0, 912.0, 999.6, 48e3, 2.5e9, 750e9, 7200e9, 864e12];
    assert_eq!(
        times.map(units::nanoseconds),
        [
            "0 ns", "912 ns", "1.00 µs", "48.0 µs", "2.50 s", "12.5 min", "2.00 h", "10.0 d"
        ]
    );
    let shares = [0.0, 1e-6, 0.0042, 0.075, 0.99999, 1.0];
    assert_eq!(
        shares.map(units::percent),
        ["0%", "<0.01%", "0.42%", "7.5%", "99.9%", "100%"]
    );
    assert_eq!(
        [999, 1000, 1_234_567].map(units::count),
        ["999", "1,000", "1,234,567"]
    );
}

#[test]
fn long_names_lose_their_least_telling_parts() {
    let name = "ns::Map<int, std::pair<a, b> >::find(int const&)";
    assert_eq!(shorten(name, 60), name);
    assert_eq!(shorten(name, 30), "ns::Map<…>::find(int const&)");
    assert_eq!(shorten(name, 20), "ns::Map<…>::find(…)");
    assert_eq!(shorten("<a::B as c::D>::run_all", 16), "<a::B…>::run_all");
    for width in 0..12 {
        assert!(shorten("operator<<関数関数関数", width).width() <= width);
    }
}

#[test]
fn a_table_aligns_by_columns_on_the_screen() {
    let mut table = Table::new([("name", Align::Left), ("n", Align::Right)]);
    table.row(["関数名", "10"]);
    table.row(["a\tb"]);
    assert_eq!(table.to_string(), "name     n\n関数名  10\na\\tb\n");
}
