//! The picture on the terminal.

use npusan_observe::latency::Bucket;
use npusan_observe::units;
use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length, Min};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Block, Paragraph, Row, Table, TableState};

use super::model::Snapshot;
use super::table::{Cells, Entry, HEADINGS, NAME_COLUMN, WIDTHS, columns};
use super::view::{Mode, View};

/// The panels' height includes their borders.
const PANEL_ROWS: u16 = 10;
/// The steps get this many rows at most, and so do the alarms.
const HEADLINE_ROWS: usize = 4;
const STREAMS_WIDTH: u16 = 46;
/// Below this height the panels give way to the table.
const ROOMY_ROWS: u16 = 26;
const MIN_NAME_WIDTH: u16 = 30;
const KEYS: &str = "↑↓ select  s sort  / filter  p pause  q quit";

pub fn draw(frame: &mut Frame, view: &View, table: &mut TableState) {
    let Some(snapshot) = &view.snapshot else {
        return frame.render_widget("npusan top: gathering the first interval…", frame.area());
    };
    let heading = heading(snapshot, view.paused);
    let panels = if frame.area().height >= ROOMY_ROWS { PANEL_ROWS } else { 0 };
    let heights = [Length(heading.len() as u16), Min(3), Length(panels), Length(1)];
    let [header, middle, panels, footer] = Layout::vertical(heights).areas(frame.area());
    let [left, right] = Layout::horizontal([Fill(1), Length(STREAMS_WIDTH)]).areas(panels);

    let (rows, selected) = view.rows();
    frame.render_widget(Paragraph::new(heading), header);
    table.select(Some(selected));
    frame.render_stateful_widget(latency(&rows, view, middle.width), middle, table);
    frame.render_widget(histogram(rows.get(selected).copied(), left), left);
    let streams = Paragraph::new(lines(&snapshot.streams));
    frame.render_widget(streams.block(Block::bordered().title(" streams ")), right);
    frame.render_widget(keys(view), footer);
}

fn heading(snapshot: &Snapshot, paused: bool) -> Vec<Line<'_>> {
    let state = if paused { " PAUSED ".reversed() } else { "".into() };
    let alarm = if snapshot.incomplete { Style::new().fg(Color::Yellow) } else { Style::new() };
    let mut all = vec![
        Line::from(vec!["npusan top ".bold(), state, " ".into(), snapshot.title.as_str().into()]),
        Line::styled(&snapshot.coverage, alarm),
    ];
    all.extend(snapshot.memory.as_deref().map(Line::from));
    all.extend(first_lines(&snapshot.steps).into_iter().map(Stylize::bold));
    all.extend(first_lines(&snapshot.alarms).into_iter().map(Stylize::red));
    all
}

fn latency<'a>(entries: &[&Entry], view: &View, width: u16) -> Table<'a> {
    // A sync's name ends with its line, which matters more than the last columns.
    let longest = entries.iter().map(|entry| entry.identity.1.chars().count()).max().unwrap_or(0);
    let name_width = (longest + 2).min(usize::from(width) * 2 / 5) as u16;
    let shown = columns(width.saturating_sub(name_width.max(MIN_NAME_WIDTH)), view.sort);
    let row = |cells: Cells| {
        let align = |&column: &usize| match Line::from(cells[column].clone()) {
            cell if column <= NAME_COLUMN => cell,
            cell => cell.right_aligned(),
        };
        Row::new(shown.iter().map(align))
    };
    let marked = |heading: &str| match heading == view.sort.heading() {
        true => format!("{heading}▼"),
        false => heading.to_owned(),
    };
    let width =
        |&column: &usize| if column == NAME_COLUMN { Fill(1) } else { Length(WIDTHS[column]) };
    Table::new(entries.iter().map(|entry| row(entry.cells())), shown.iter().map(width))
        .header(row(HEADINGS.map(marked)).reversed())
        .row_highlight_style(Style::new().fg(Color::Cyan).bold())
        .highlight_symbol("› ")
}

fn histogram<'a>(entry: Option<&Entry>, area: Rect) -> Paragraph<'a> {
    const LABELS_WIDTH: u16 = 24;
    let Some(entry) = entry else {
        return Paragraph::new("no calls").block(Block::bordered().title(" host time "));
    };
    let room = usize::from(area.height.saturating_sub(2)).max(1);
    let groups = entry.row.buckets.chunks(entry.row.buckets.len().div_ceil(room).max(1));
    let merged = groups.filter_map(|group| {
        Some(Bucket { count: group.iter().map(|bucket| bucket.count).sum(), ..*group.last()? })
    });
    let buckets: Vec<_> = merged.collect();
    let most = buckets.iter().map(|bucket| bucket.count).max().unwrap_or(0).max(1);
    let width = f64::from(area.width.saturating_sub(LABELS_WIDTH));
    let line = |bucket: &Bucket| {
        let (bound, count) = (units::duration(bucket.below_ns), units::number(bucket.count));
        let bar = "█".repeat((bucket.count as f64 / most as f64 * width).ceil() as usize);
        Line::from(vec![format!("< {bound:>7} {count:>11} ").into(), bar.cyan()])
    };
    let title = format!(" host time: {} {} ", entry.identity.0, entry.identity.1);
    Paragraph::new(buckets.iter().map(line).collect::<Vec<_>>())
        .block(Block::bordered().title(title))
}

fn first_lines(texts: &[String]) -> Vec<Line<'_>> {
    let mut shown = lines(texts);
    if texts.len() > HEADLINE_ROWS {
        shown.truncate(HEADLINE_ROWS - 1);
        shown.push(format!("and {} more; quit to read them all", texts.len() - shown.len()).into());
    }
    shown
}

fn keys(view: &View) -> Line<'_> {
    match view.filter.as_str() {
        filter if view.mode == Mode::TypingFilter => {
            format!("filter: {filter}▏  Enter keep  Esc clear").into()
        }
        "" => format!("{KEYS}  │  host time, not device time").dim().into(),
        filter => format!("filter: {filter}  Esc clear  {KEYS}").into(),
    }
}

fn lines(texts: &[String]) -> Vec<Line<'_>> {
    texts.iter().map(|text| Line::from(text.as_str())).collect()
}
