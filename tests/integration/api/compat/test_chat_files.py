import base64

import openai
import pytest
from support.documents import image, opened, pdf

from triga import Agent, App
from triga.testing import ScriptedModel, TestApp


def look(prompt):
    def summary(each):
        return opened(each.read_bytes()).size if each.media_type == "image/png" else each.media_type

    return "; ".join(f"{each.name} {summary(each)}" for each in prompt.attachments) or "Nothing"


@pytest.fixture(scope="module")
def service():
    entries = (
        Agent("eyes", model=ScriptedModel(look)),
        Agent("blind", model=ScriptedModel("Hi", vision=False)),
    )
    with TestApp(App(*entries)) as service:
        yield service


@pytest.fixture(scope="module")
def ask(service):
    def ask(*contents, model="eyes", **options):
        roles = ["user", "assistant"] * len(contents)
        messages = [{"role": role, "content": each} for role, each in zip(roles, contents, strict=False)]
        return chat.chat.completions.create(model=model, messages=messages, **options)

    with openai.OpenAI(base_url=f"{service.url}/v1", api_key="any", max_retries=0) as chat:
        yield ask


def data_url(kind, content):
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def picture(width=40, url=None):
    return {"type": "image_url", "image_url": {"url": url or data_url("image/png", image(size=(width, 30)))}}


def answer(completion):
    return completion.choices[0].message.content


def test_images_and_files_reach_the_model_as_untrusted_uploads(service, ask, tmp_path):
    (path := tmp_path / "stored.png").write_bytes(image())
    report = {
        "type": "file",
        "file": {"filename": "a.pdf", "file_data": data_url("application/pdf", pdf("Hi"))},
    }
    stored = {"type": "file", "file": {"file_id": service.upload(path).id}}
    completion = ask([picture(), report, stored])
    assert answer(completion) == "image.png (40, 30); a.pdf application/pdf; stored.png (40, 30)"
    events = list(service.get(completion.id).events())
    assert [each.data["source"] for each in events if each.type == "task.marked"] == ["an uploaded file"]
    assert base64.b64encode(image()).decode()[:40] not in str(events)


def test_an_earlier_image_stays_with_its_own_message(ask):
    assert answer(ask([picture(10)], "Red", [picture(20)])) == "image.png (10, 30); image-2.png (20, 30)"
    assert answer(ask([picture()], "Red", "Thanks", model="blind")) == "Hi"


def test_a_model_that_cannot_see_is_an_error(ask):
    with pytest.raises(openai.APIStatusError, match=r"image\.png cannot be shown") as refused:
        ask([picture()], model="blind")
    assert (refused.value.status_code, refused.value.code) == (424, "file_not_shown")


def test_a_retry_joins_the_run_that_has_the_same_image(ask):
    first, retry = (ask([picture(11)], extra_headers={"X-Stainless-Retry-Count": n}) for n in "01")
    other = ask([picture(12)], extra_headers={"X-Stainless-Retry-Count": "1"})
    assert first.id == retry.id != other.id
    assert len({ask([picture(13)], extra_headers={"Idempotency-Key": "k"}).id for _ in range(2)}) == 1


def test_a_url_is_never_fetched(ask, web):
    with pytest.raises(openai.UnprocessableEntityError, match="fetches no URL"):
        ask([picture(url=web.url)])
    assert answer(ask([picture(url=web.url)], "Red", "Thanks")) == "Nothing"
    assert not web.seen


def test_another_users_upload_is_unknown(service, ask, tmp_path):
    (path := tmp_path / "theirs.png").write_bytes(image())
    theirs = service.acting_as("bo").upload(path)
    with pytest.raises(openai.UnprocessableEntityError, match="one of your uploads"):
        ask([{"type": "file", "file": {"file_id": theirs.id}}])


@pytest.mark.parametrize(
    ("parts", "phrase"),
    [([picture(url="data:image/png;base64,%%%")], "not base64"), ([picture()] * 21, "20 files")],
)
def test_a_bad_part_is_refused(ask, parts, phrase):
    with pytest.raises(openai.UnprocessableEntityError, match=phrase):
        ask(parts)
