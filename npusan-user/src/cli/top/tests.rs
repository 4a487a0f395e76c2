use std::time::Duration;

use npusan_observe::latency::{Bucket, Row};
use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::crossterm::event::KeyCode;
use ratatui::widgets::TableState;

use super::model::Snapshot;
use super::table::{Rates, Sort};
use super::view::View;

/// Each call takes a millisecond, and moves a kibibyte.
fn row(name: &str, count: u64) -> Row {
    let ns = 1_000_000;
    Row {
        name: name.to_owned(),
        metric: "copy",
        count,
        p50_ns: ns,
        p90_ns: ns,
        p99_ns: ns,
        p999_ns: ns,
        max_ns: ns,
        total_ns: count * ns,
        bytes: count * 1024,
        pid: None,
        process: None,
        device: None,
        stream: None,
        annotation: None,
        line: None,
        buckets: (0..41).map(|bits| Bucket { below_ns: 1 << bits, count }).collect(),
    }
}

fn show(view: &mut View, rows: Vec<Row>) {
    view.snapshot = Some(Snapshot {
        title: "模型".repeat(100),
        coverage: String::new(),
        incomplete: true,
        memory: None,
        entries: Rates::default().advance(rows, Duration::from_secs(1)),
        streams: vec!["stream".to_owned(); 30],
        steps: vec!["step".to_owned(); 3],
        alarms: vec!["finding".to_owned(); 30],
    });
}

fn selected(view: &View) -> &str {
    let (rows, index) = view.rows();
    &rows[index].row.name
}

#[test]
fn rates_cover_only_the_last_interval() {
    let mut rates = Rates::default();
    rates.advance(vec![row("a", 5000)], Duration::from_secs(1));
    let cells = rates.advance(vec![row("a", 5200)], Duration::from_secs(2))[0].cells();
    assert_eq!(cells[2..5], ["100", "10.0", "5,200"]);
    assert_eq!(cells[11], "100 KiB");
}

#[test]
fn the_time_in_the_queue_is_a_column_of_its_calls_row() {
    let queued = Row { metric: "queue", p50_ns: 7000, ..row("a", 1) };
    let entries = Rates::default().advance(vec![row("a", 1), row("b", 1), queued], Duration::ZERO);
    assert_eq!(
        entries.iter().map(|it| it.cells()[10].clone()).collect::<Vec<_>>(),
        ["7.00 µs", ""]
    );
}

#[test]
fn the_selection_stays_on_its_row_when_the_order_changes() {
    let mut view = View::new(Sort::Count, String::new());
    view.press(KeyCode::End.into());
    show(&mut view, vec![row("a", 3), row("b", 2), row("c", 1)]);
    assert_eq!(selected(&view), "a");
    view.press(KeyCode::Down.into());
    show(&mut view, vec![row("a", 3), row("b", 9), row("c", 4)]);
    assert_eq!((selected(&view), view.rows().1), ("b", 0));
    view.press(KeyCode::PageDown.into());
    assert_eq!(selected(&view), "a");
}

#[test]
fn any_size_of_terminal_can_be_drawn_on() {
    let mut view = View::new(Sort::Time, String::new());
    show(&mut view, vec![row(&"模型".repeat(100), 1), row("b", 0)]);
    for width in [0, 1, 2, 3, 25, 47, 80, 300] {
        for height in [0, 1, 2, 5, 21, 26, 60] {
            let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
            terminal.draw(|frame| super::draw::draw(frame, &view, &mut TableState::new())).unwrap();
            if width >= 80 && height >= 21 {
                assert!(terminal.backend().to_string().contains("and 27 more"));
            }
        }
    }
}
