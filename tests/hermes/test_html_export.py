"""The HTML export in a real browser. Needs Chromium on PATH."""

import html
import json
import os
import re
import shutil

from support import run, secateur

PIXEL = "data:image/gif;base64,R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7"
FIELDS = "id title source model cwd parent prompt role text reasoning tool arguments result image svg"
OUR_ELEMENTS = """a article body dd details div dl dt h1 h2 head header html img li meta nav ol p pre section span style
summary title"""
OUR_ATTRIBUTES = "alt charset class content dir href http-equiv id name src"

# Runs in a page of its own, so that the export is loaded exactly as it was written.
INSPECTOR = """<iframe src="page.html" onload="
    const page = this.contentDocument, all = [...page.querySelectorAll('*')];
    document.body.textContent = JSON.stringify({
        elements: [...new Set(all.map(element => element.localName))].sort(),
        attributes: [...new Set(all.flatMap(element => element.getAttributeNames()))].sort(),
        hidden: all.filter(element => element.localName == 'pre').map(element => !element.checkVisibility()),
        images: [...page.images].map(image => image.naturalWidth),
        text: page.body.textContent, ran: page.ran || false,
    })"></iframe>"""


def hostile(field):
    return f"\"'></title></pre><script>document.ran=1</script><img src=x onerror=document.ran=1><!--{field}&lt;"


def session(suffix):
    images = [hostile("image"), f"data:image/png;base64,{hostile('svg')}", PIXEL]
    parts = [
        {"type": "text", "text": hostile("text")},
        *({"type": "image_url", "image_url": {"url": url}} for url in images),
    ]
    call = {"id": hostile("call"), "function": {"name": hostile("tool"), "arguments": hostile("arguments")}}
    return {field: hostile(field) + suffix for field in ("id", "title", "source", "model", "cwd")} | {
        "parent_session_id": hostile("parent"),
        "system_prompt": hostile("prompt"),
        "messages": [
            {"role": "user", "content": parts, "active": 0, "compacted": 1},
            {"role": "assistant", "reasoning": hostile("reasoning"), "tool_calls": [call]},
            {"role": "tool", "content": hostile("result"), "tool_name": hostile("tool"), "tool_call_id": call["id"]},
            {"role": hostile("role"), "content": "the end"},
        ],
    }


def test_hostile_markup_in_every_field_stays_text(tmp_path):
    db, browser = tmp_path / "state.db", shutil.which("chromium") or shutil.which("chromium-browser")
    assert browser, "install Chromium"
    (tmp_path / "in.json").write_text(json.dumps([session("1"), session("2")]))
    secateur(db, "sessions", "import", tmp_path / "in.json")
    secateur(db, "sessions", "export", "--format", "html", tmp_path / "page.html")
    (tmp_path / "inspector.html").write_text(INSPECTOR)
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", "--allow-file-access-from-files", "--dump-dom"]
    flags += [f"--user-data-dir={tmp_path / 'profile'}", *(["--no-sandbox"] if os.geteuid() == 0 else [])]
    dom = run([browser, *flags, (tmp_path / "inspector.html").as_uri()], timeout=120).stdout
    page = json.loads(html.unescape(re.search("<body>(.*)</body>", dom, re.DOTALL)[1]))
    assert (page["elements"], page["attributes"]) == (OUR_ELEMENTS.split(), OUR_ATTRIBUTES.split())
    assert [field for field in FIELDS.split() if hostile(field) not in page["text"]] == []
    assert (page["ran"], page["images"], page["hidden"]) == (False, [1, 1], [True] * 12)
