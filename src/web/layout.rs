//! Places a graph from left to right. A place is a column, and a height in rows.

use rust_sugiyama::configure::Config;

/// An edge that skips columns gets a waypoint in each, so that it passes between the nodes. Past
/// this many in all, the longest edges go straight.
const MOST_WAYPOINTS: usize = 3000;
/// Swapping neighbours to undo crossings takes quadratic time.
const MOST_VERTICES_TO_UNTANGLE: usize = 400;
const ROW: f64 = 100.0;
const GAP: f64 = 12.0;

pub type Place = (usize, f64);

pub struct Drawing {
    pub places: Vec<Place>,
    /// For each edge, its waypoints.
    pub routes: Vec<Vec<Place>>,
}

/// Each node is right of what it reads, and one that reads nothing is next to its first reader.
fn columns(count: usize, edges: &[(usize, usize)]) -> Vec<usize> {
    let mut readers = vec![Vec::new(); count];
    let mut waiting = vec![0; count];
    for &(from, to) in edges {
        readers[from].push(to);
        waiting[to] += 1;
    }
    let roots: Vec<usize> = (0..count).filter(|node| waiting[*node] == 0).collect();
    let mut columns = vec![0; count];
    let mut ready = roots.clone();
    while let Some(node) = ready.pop() {
        for &reader in &readers[node] {
            columns[reader] = columns[reader].max(columns[node] + 1);
            waiting[reader] -= 1;
            ready.extend((waiting[reader] == 0).then_some(reader));
        }
    }
    for root in roots {
        columns[root] = readers[root].iter().map(|reader| columns[*reader] - 1).min().unwrap_or(0);
    }
    columns
}

/// Straight edges leave a large graph mostly empty. Then its columns are closed up, in their order.
fn pack(part: &[usize], node_count: usize, top: f64, places: &mut [Place]) {
    let mut ordered = part.to_vec();
    ordered
        .sort_by(|one, other| places[*one].0.cmp(&places[*other].0).then(places[*one].1.total_cmp(&places[*other].1)));
    let columns = Vec::from_iter(ordered.chunk_by(|one, other| places[*one].0 == places[*other].0));
    let height = |vertex: &usize| if *vertex < node_count { 1.0 } else { GAP / ROW };
    let tallest = columns.iter().map(|column| column.iter().map(height).sum()).fold(0.0, f64::max);
    if part.iter().all(|vertex| places[*vertex].1 - top < 2.0 * tallest + 10.0) {
        return;
    }
    for column in columns {
        let mut next = top + (tallest - column.iter().map(height).sum::<f64>()) / 2.0;
        for vertex in column {
            places[*vertex].1 = next + (height(vertex) - 1.0) / 2.0;
            next += height(vertex);
        }
    }
}

pub fn arrange(count: usize, edges: &[(usize, usize)]) -> Drawing {
    let mut columns = columns(count, edges);
    let mut by_length: Vec<usize> =
        (0..edges.len()).filter(|edge| columns[edges[*edge].0] < columns[edges[*edge].1]).collect();
    by_length.sort_by_key(|edge| columns[edges[*edge].1] - columns[edges[*edge].0]);
    let mut steps = Vec::new();
    let mut routes = vec![0..0; edges.len()];
    for edge in by_length {
        let ((from, to), first) = (edges[edge], columns.len());
        let skipped = columns[from] + 1..columns[to];
        if first - count + skipped.len() > MOST_WAYPOINTS {
            break;
        }
        columns.extend(skipped);
        routes[edge] = first..columns.len();
        let path: Vec<usize> = [from].into_iter().chain(first..columns.len()).chain([to]).collect();
        steps.extend(path.windows(2).map(|pair| (pair[0] as u32, pair[1] as u32)));
    }
    // The library lays out from the top down, so its x is our height.
    let size = |vertex: usize| (if vertex < count { ROW - GAP } else { 1.0 }, 1.0);
    let vertices: Vec<_> = (0..columns.len()).map(|vertex| (vertex as u32, size(vertex))).collect();
    let config =
        Config { vertex_spacing: GAP, transpose: vertices.len() <= MOST_VERTICES_TO_UNTANGLE, ..Config::default() };
    let mut parts = rust_sugiyama::from_vertices_and_edges(&vertices, &steps, &config);
    parts.sort_by_key(|(part, ..)| (std::cmp::Reverse(part.len()), part.iter().map(|(vertex, _)| *vertex).min()));
    let mut places = vec![(0, 0.0); columns.len()];
    let mut top = 0.0;
    for (part, ..) in parts {
        let least = part.iter().map(|(_, (x, _))| *x).fold(f64::MAX, f64::min);
        part.iter().for_each(|(vertex, (x, _))| places[*vertex] = (columns[*vertex], top + (x - least) / ROW));
        pack(&Vec::from_iter(part.iter().map(|(vertex, _)| *vertex)), count, top, &mut places);
        top = part.iter().map(|(vertex, _)| places[*vertex].1).fold(top, f64::max)
            + if part.len() > 1 { 1.4 } else { 1.0 };
    }
    Drawing {
        routes: routes.into_iter().map(|route| places[route].to_vec()).collect(),
        places: places[..count].to_vec(),
    }
}
