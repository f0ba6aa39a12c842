//! The chart of a store's growth, as SVG.

use crate::ui::text;

const WIDTH: f64 = 720.0;
const HEIGHT: f64 = 400.0;
const LEFT: f64 = 80.0;
const RIGHT: f64 = WIDTH - 130.0;
const TOP: f64 = 50.0;
const BOTTOM: f64 = HEIGHT - 55.0;
const COLOURS: [&str; 2] = ["#1b7f5c", "#c2410c"];

pub(super) struct Curve<'a> {
    pub(super) name: &'static str,
    /// Samples of `(messages appended, store size in bytes)`.
    pub(super) points: &'a [(u64, u64)],
}

pub(super) fn growth_chart(curves: &[Curve<'_>]) -> String {
    let points = || curves.iter().flat_map(|curve| curve.points);
    let most_messages = points().map(|point| point.0).max().unwrap_or(0).max(1);
    let most_bytes = points().map(|point| point.1).max().unwrap_or(0).max(1);
    let x = |messages: u64| LEFT + (RIGHT - LEFT) * messages as f64 / most_messages as f64;
    let y = |bytes: u64| BOTTOM - (BOTTOM - TOP) * bytes as f64 / most_bytes as f64;

    let mut shapes = vec![
        format!(r#"<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>"#),
        format!(r#"<text x="{LEFT}" y="28" font-size="16" font-weight="bold">Store size by prune commit</text>"#),
        label((LEFT + RIGHT) / 2.0, HEIGHT - 12.0, "middle", "#444", "messages"),
    ];
    for bytes in ticks(most_bytes) {
        shapes.push(format!(r##"<path d="M{LEFT} {:.1}H{RIGHT}" stroke="#ddd"/>"##, y(bytes)));
        shapes.push(label(LEFT - 8.0, y(bytes) + 4.0, "end", "#444", &text::size(bytes)));
    }
    shapes.extend(ticks(most_messages).map(|at| label(x(at), BOTTOM + 20.0, "middle", "#444", &text::count(at))));
    let mut taken: Option<f64> = None;
    for (curve, colour) in curves.iter().zip(COLOURS) {
        let path: Vec<_> = curve.points.iter().map(|&(at, bytes)| format!("{:.1},{:.1}", x(at), y(bytes))).collect();
        shapes.push(format!(
            r#"<polyline points="{}" fill="none" stroke="{colour}" stroke-width="2.5"/>"#,
            path.join(" ")
        ));
        let last = curve.points.last().map_or(0, |point| point.1);
        // Curves that end together would print their names on top of each other.
        let level = taken.filter(|other| (other - y(last)).abs() < 16.0).map_or(y(last), |other| other - 16.0);
        shapes.push(label(RIGHT + 8.0, level + 4.0, "start", colour, &format!("{}: {}", curve.name, text::size(last))));
        taken = Some(level);
    }
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 {WIDTH} {HEIGHT}\" font-family=\"sans-serif\" \
         font-size=\"12\">\n{}\n</svg>\n",
        shapes.join("\n")
    )
}

fn label(x: f64, y: f64, anchor: &str, colour: &str, words: &str) -> String {
    format!(r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}" fill="{colour}">{words}</text>"#)
}

/// Up to seven round numbers from 0 to `most`.
fn ticks(most: u64) -> impl Iterator<Item = u64> {
    let mut steps = (0..18).flat_map(|power| [1, 2, 5].map(|digit| digit * 10u64.pow(power)));
    let step = steps.find(|step| most / step <= 6).unwrap_or(most);
    (0..=most / step).map(move |at| at * step)
}
