//! Files as people save them give the result of clean ones, or a message that names the cause.

use std::io::Write;

use flate2::write::GzEncoder;

use crate::partitions::csv_model;
use crate::support::Project;

#[test]
fn project_files_from_any_editor() {
    let project = Project::new(&[
        ("rill.yaml", "\u{feff}env:\r\n  city: Tromsø\r\n"),
        ("downriver.yaml", "\u{feff}history: 5\r\n"),
        (".env", "\u{feff}GREETING=hei\r\n"),
        (
            "models/Café.SQL",
            "\u{feff}-- @materialize: true\r\nSELECT '{{ .env.city }}' AS by, 'a\r\nb' AS text; -- done\r\n",
        ),
        ("models/reader.YML", "\u{feff}sql: |\r\n  SELECT *, '{{ .env.GREETING }}' FROM Café;\r\n  /* end */\r\n"),
    ]);
    for dropping in [
        "._reader.sql",
        ".reader.sql.swp",
        "reader.sql~",
        "#reader.sql#",
        ".#reader.sql",
        "reader.sql.bak",
        "reader.sql.orig",
        "~$reader.sql",
        "4913",
    ] {
        project.write(&format!("models/{dropping}"), b"\xff\x00 junk");
    }
    project.run().did("Café:full reader:full");
    assert_eq!(project.rows("FROM reader"), "Tromsø,a\nb,hei");
    project.write("models/Café.SQL", "-- @materialize: true\nSELECT '{{ .env.city }}' AS by, 'a\nb' AS text");
    project.run().did("");
}

#[test]
fn csv_files_from_any_spreadsheet() {
    let files = [
        "\u{feff}id,name,amount\r\n1,Zoë,2.5\r\n2,#b,3\r\n",
        "id;name;amount\n1;Zoë;2.5\n2;#b;3\n",
        "sep=;\nid;name;amount\n1;Zoë;2,5\n2;#b;3\n",
        "id,name,amount\n\n1,Zoë,2.5\n,,\n2,#b,3\n\"\",\"\",\"\"\n,,",
        "Sales\nid,name,amount\n1,Zoë,2.5\n2,#b,3\n",
        "Sales,,\nid,name,amount\n1,Zoë,2.5\n2,#b,3\n",
        "\r\nSales;;\r\nExported;2027-01-01;\r\n;;\r\nid;name;amount\r\n1;Zoë;2,5\r\n2;#b;3\r\n;;\r\n",
        "name,id,amount\nZoë,1,2.5\n#b,2,3\n",
        "id, name, amount\n1, \"Zoë\", 2.5\n2, #b, 3\n",
        "id, name, amount\n1,\"Zoë\", 2.5\n2, #b, 3\n",
        "id,name,amount\n1,Zoë,2.5\n \t \n2,#b,3\n  ",
        "Sales\r\rid,name,amount\r1,Zoë,2.5\r2,#b,3\r",
        "id,name,amount\n1,Zoë,2.5,\n2,#b,3,\n",
        "Who,,\nid,name,amount\r\n1,Zoë,2.5\n2,#b,3\r\n",
    ];
    let project = Project::new(&[]);
    for (index, text) in files.iter().enumerate() {
        project.write(&format!("{index}.CSV"), text);
        project.table(&format!("bare_{index}"), &format!("SELECT id, name, amount + 0 FROM '{index}.CSV'"));
        let call = format!("SELECT t.id, name, amount + 0 FROM read_csv('{index}.CSV', header = true) t");
        project.view(&format!("call_{index}"), &call);
    }
    project.run();
    let each = (0..files.len())
        .flat_map(|index| ["bare", "call"].map(|way| format!("SELECT '{way}_{index}', * FROM {way}_{index}")));
    let rows = project.rows(&each.collect::<Vec<_>>().join(" UNION ALL "));
    for index in 0..files.len() {
        for way in ["bare", "call"] {
            assert!(rows.contains(&format!("{way}_{index},1,Zoë,2.5 {way}_{index},2,#b,3.0")), "{way}_{index}: {rows}");
        }
    }
    assert_eq!(rows.split(' ').count(), 4 * files.len(), "{rows}");
}

#[test]
fn a_csv_file_that_could_be_misread_is_named_with_its_line() {
    let cases = [
        ("id,name\n1,a\n\n2,b\n3,c,x\n", "0.csv:5: the row has 3 values, and line 1 has 2"),
        ("id,name,amount\n1,a,2\n2,b,3\nTotal: 2 rows\n", "1.csv:4: the row has 1 value, and line 1 has 3"),
        ("Alice,,\nBob,3,4\nCy,5,6\n", "2.csv:1: it cannot be told whether this line is a title"),
        ("Who,,,Sold\nid,name,note,amount\n1,a,b,2\n", "3.csv:1: it cannot be told whether this line is a title"),
        ("id;amount\n1;1,234\n", "4.csv:2: it cannot be told whether a number here has decimals or thousands"),
        ("price;count\n3,50;1.200\n", "5.csv:2: it cannot be told whether a number"),
        ("id,place\n1,x\n# note\n2,Apt #4\n", "6.csv:4: `#` stands in a value"),
        ("a,b\nx,y,z\np,q,r\n", "7.csv:1: it cannot be told whether this line is a title"),
        ("name,\nalice,x\nbob,y\n", "8.csv:1: it cannot be told whether this line is a title"),
    ];
    let project = csv_model("");
    project.write("data/good.csv", "id\n1\n");
    cases.iter().enumerate().for_each(|(index, (text, _))| project.write(&format!("data/{index}.csv"), text));
    cases.iter().fold(project.cli("run").exits(1), |output, (_, message)| output.says(message));

    let project = Project::new(&[("short.csv", "id,name\n1,a\n2\n"), ("quoted.csv", "id,name\n1,'a, b'\n2,c\n")]);
    project.table("a", "FROM read_csv('short.csv', null_padding = true) UNION ALL FROM 'quoted.csv'");
    project.run();
    assert_eq!(project.rows("FROM a"), "1,a 1,a, b 2,NULL 2,c");
}

#[test]
fn a_csv_file_that_only_looks_unusual_keeps_its_rows() {
    let cases = [
        ("name,\nann,\ncy,late\ndi,\n", "ann,NULL cy,late di,NULL"),
        ("# source: a, b, c\nid,c\n1,x\n3,z\n", "1,x 3,z"),
        ("a,b\r\n1,\"x \"\"q\"\" y\"\n2,z\r\n", "1,x \"q\" y 2,z"),
        ("a,b\n1,\"x\n,\ny\"\n", "1,x\n,\ny"),
        ("genres\nAction|Comedy\nDrama|War\nDrama\nA|B\n", "Action|Comedy A|B Drama Drama|War"),
        ("# name,city\nann,rome\nbob,oslo\n", "ann,rome bob,oslo"),
        ("007,x\n008,y\n", "007,x 008,y"),
        ("a\tb\n1\t\"a\" b\n2\t5\" nail\n", "1,\"a\" b 2,5\" nail"),
        ("Name;Preis, EUR\nA;2,5\nB;3,5\n", "A,2.5 B,3.5"),
        ("id\tj\n1\t{\"a\":1,\"b\":2}\n2\t[1,2,3]\n3\t[1,2,3]\n", "1,{\"a\":1,\"b\":2} 2,[1,2,3] 3,[1,2,3]"),
    ];
    let project = Project::new(&[("my.data.csv", "a;b\n1;2,5\n;\n")]);
    let mut packed = GzEncoder::new(Vec::new(), Default::default());
    packed.write_all(b"Sales,\n,\na,b\n1,2\n").unwrap();
    project.write("packed.csv.gz", packed.finish().unwrap());
    project.table("packed", "SELECT packed.a, b FROM 'packed.csv.gz'");
    project.table("own_way", "SELECT my.a, replace(b, ',', '.')::DOUBLE FROM 'my.data.csv'");
    for (index, (text, _)) in cases.iter().enumerate() {
        project.write(&format!("{index}.csv"), text);
        project.table(&format!("m{index}"), &format!("FROM '{index}.csv'"));
    }
    project.run();
    cases.iter().enumerate().for_each(|(index, (_, rows))| assert_eq!(project.rows(&format!("FROM m{index}")), *rows));
    assert_eq!(project.rows("FROM own_way, packed"), "1,2.5,1,2");
}
