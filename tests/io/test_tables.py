"""Tables of cells, as people save them."""

import numpy as np
import openpyxl
import pandas as pd
import pytest

from symscm import SymscmError, SymscmWarning
from symscm.io.tables import read_table

NAMES = ["K3", "K", "do_E1"]
TABLE = pd.DataFrame({"K3": [50, 1234.5], "K": [88.25, np.nan]})


@pytest.mark.parametrize(
    "text",
    [
        "K3,K\n50,88.25\n1234.5,\n",
        "\ufeffK3;K\r\n50;88,25\r\n1.234,5;NA\r\n",
        " k3 \t K\t\n\n50\t88.25\t\n\t\t\n1 234.5\tn/a\t\n",
        'My cells, K day 3\n\nK3, K\n50, "88,25"\n"1234,5", \n',
        'sep=,\n,K3,K\n0,5e1,88.25\n1,"1,234.5",\n',
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    (tmp_path / "cells.csv").write_bytes(text.encode())
    pd.testing.assert_frame_equal(read_table(tmp_path / "cells.csv", NAMES), TABLE)


def test_a_workbook_with_a_title_and_a_label_column(tmp_path):
    with pd.ExcelWriter(tmp_path / "cells.xlsx") as book:
        pd.DataFrame(["About these data"]).to_excel(book, sheet_name="notes")
        TABLE.assign(well=["a1", "a2"]).to_excel(book, startrow=2, startcol=1, index=False)
    with pytest.warns(SymscmWarning, match="well"):
        pd.testing.assert_frame_equal(read_table(tmp_path / "cells.xlsx", NAMES), TABLE)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("K3,K\n50,88\n51,high\n", "Row 3, column K: 'high' is no number"),
        ("K3;K\n1,234;88\n", "Row 2, column K3.*decimal"),
        ("K3;K\n1.234;88\n", "Row 2, column K3.*decimal"),
        ("K3;K\n1.5;88,5\n", "Row 2.*decimal"),
        ("K3,K\n50,5,88\n", "Row 2 has 3 cells"),
        ("K3,K\n50\n", "Row 2 has 1 cells"),
        ("K3,k3\n1,2\n", "Two columns"),
        ("K33,K\n1,2\n", "Did you mean K3"),
        ("K3,do_E2\n1,2\n", "Did you mean do_E1"),
        (",K3\n,50\nTotal,50\n", "Row 3 is a summary"),
        ("50,88\n", "Add a header row"),
        ("K3,K\n", "no rows"),
    ],
)
def test_bad_tables(tmp_path, text, message):
    (tmp_path / "cells.csv").write_text(text)
    with pytest.raises(SymscmError, match=f"cells.csv.*{message}"):
        read_table(tmp_path / "cells.csv", NAMES)


@pytest.mark.parametrize(
    ("header", "columns"),
    [("i,S", {"S": 7}), ("i,I", {"I": 7}), ("id,Erk", {"Erk": 7}), ("s,erk", {"S": 1, "Erk": 7})],
)
@pytest.mark.filterwarnings("ignore::symscm.SymscmWarning")
def test_an_index_is_not_taken_for_a_species(tmp_path, header, columns):
    (tmp_path / "cells.csv").write_text(f"{header}\n1,7\n")
    table = read_table(tmp_path / "cells.csv", ["S", "I", "Id", "Erk"])
    assert table.iloc[0].to_dict() == columns


@pytest.mark.parametrize(("label", "summary"), [("SD", 10), ("Mean", 20), ("Total", 60)])
def test_a_row_is_a_summary_only_if_its_numbers_are(tmp_path, label, summary):
    text = ",K3\na,10\nb,20\nc,30\n{},{}\n"
    (tmp_path / "cells.csv").write_text(text.format(label, 33))
    assert read_table(tmp_path / "cells.csv", NAMES)["K3"].tolist() == [10, 20, 30, 33]
    (tmp_path / "cells.csv").write_text(text.format(label, summary))
    with pytest.raises(SymscmError, match="Row 5 is a summary"):
        read_table(tmp_path / "cells.csv", NAMES)


def test_a_formula_that_was_never_calculated(tmp_path):
    book = openpyxl.Workbook()
    for row in (["K3", "K"], [50, 88], [51, "=B2+1"]):
        book.active.append(row)
    book.save(tmp_path / "cells.xlsx")
    with pytest.raises(SymscmError, match="Cell B3 holds a formula"):
        read_table(tmp_path / "cells.xlsx", NAMES)
    with pytest.warns(SymscmWarning, match="not used: K"):
        assert read_table(tmp_path / "cells.xlsx", ["K3"])["K3"].tolist() == [50, 51]
