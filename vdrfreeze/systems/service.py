"""A live search service, which is asked each query as its users would ask it."""

import math
import re
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import pairwise
from pathlib import Path
from statistics import median, quantiles
from typing import Any, Literal, Self

import jmespath
from msgspec.structs import replace

from vdrfreeze.benchmarks import sensitive
from vdrfreeze.benchmarks.cited_pages import CitedPages
from vdrfreeze.benchmarks.foreign_ids import ForeignIds
from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.errors import BadInput, Unavailable
from vdrfreeze.formats.base import Pin, Record, Settings, convert, read_toml, require_version
from vdrfreeze.formats.benchmark import data_id
from vdrfreeze.formats.findings import Findings
from vdrfreeze.formats.manifest import Costs, Manifest
from vdrfreeze.formats.ranking import TOP
from vdrfreeze.formats.system import SystemRecord, system_id
from vdrfreeze.formats.task import Query
from vdrfreeze.models.forecast import Forecast, Traffic, Workload
from vdrfreeze.models.served.server import tokens_in
from vdrfreeze.progress import counted
from vdrfreeze.results.result import Result
from vdrfreeze.retrieval import ranking_rules
from vdrfreeze.systems import import_checks
from vdrfreeze.systems.base import FULL, Description, Parents, Run, System, bare_pool
from vdrfreeze.systems.spec import SystemSpec
from vdrfreeze.workspace import hosts, timing
from vdrfreeze.workspace.sources.calls import Caller, Rejected
from vdrfreeze.workspace.store.cache import CacheKeys
from vdrfreeze.workspace.workspace import Workspace

FINDINGS = {
    "unranked-queries": "queries for which the service has no hit, which score 0",
    "unknown-pages": "pages of the service that the pool lacks, counted as not relevant",
    "merged-chunks": "queries with several hits on a page, which keeps its best place",
}
VARIABLE = re.compile(r"\{env:([^{}]*)\}")
MAX_HITS = 16 * TOP  # that are asked for, to fill a ranking with distinct pages
MAX_FAILURES = 3  # in a row
RESUME_SECONDS = 3600  # an older reply may be of an index that has changed since
TIMEOUT_SECONDS = 60


class ServiceFile(Settings, frozen=True):
    """How to ask a service. `hits`, `document`, `page` and `score` are JMESPath."""

    version: Literal[1]
    url: str
    hits: str
    document: str
    page: str | None = None
    score: str | None = None
    first_page: Literal[0, 1] = 1
    body: dict[str, Any] | None = None  # which is sent by POST
    params: dict[str, Any] = {}
    headers: dict[str, str] = {}

    def __post_init__(self) -> None:
        if "{query}" not in str([self.body, self.params]):
            raise ValueError("neither `body` nor `params` has {query}")
        if VARIABLE.search(str([self.url, self.body, self.params])):
            raise ValueError("{env:NAME} can stand only in `headers`")
        if not all(
            text.isascii() and text.isprintable() for pair in self.headers.items() for text in pair
        ):
            raise ValueError("a header must be one line of ASCII")
        for path in filter(None, (self.hits, self.document, self.page, self.score)):
            jmespath.compile(path)  # whose errors are ValueErrors


class Served(Record, frozen=True):
    """One query's hits in the service's order, and the seconds that its first request took."""

    pages: list[str]
    scores: list[float | None]
    seconds: float


class LiveService(System):
    """Asks the service that a file describes, one query at a time. The result has only its hash."""

    kinds = ("service",)

    def __init__(self, ws: Workspace, path: Path, is_recorded: bool = False) -> None:
        super().__init__(ws)
        if not path.is_file():
            raise Unavailable(f"there is no file {path}", "Check the path of the service's file.")
        document = read_toml(path)
        require_version(document, 1, path)
        keys = f"A service's keys are {', '.join(ServiceFile.__struct_fields__)}."
        self._file = convert(document, ServiceFile, path, keys)
        self._pin = Pin.of(path.name, path)
        self._host = hosts.host_of(self._file.url)
        self._is_recorded = is_recorded
        if not ws.is_dry:
            hosts.require_online(ws.permissions, self._file.url)
            hosts.require_allowed(ws.permissions, self._file.url, is_typed=False)
            templates = self._file.headers
            secrets = {
                n: hosts.secret(n) for text in templates.values() for n in VARIABLE.findall(text)
            }
            headers = {
                key: VARIABLE.sub(lambda m: secrets[m[1]], text) for key, text in templates.items()
            }
            self._caller = Caller(ws.reporter, headers, list(secrets.values()), TIMEOUT_SECONDS)

    @classmethod
    def is_named_by(cls, spec: SystemSpec) -> bool:
        return spec.service is not None

    @classmethod
    def from_spec(cls, ws: Workspace, spec: SystemSpec) -> Self:
        return cls(ws, Path(spec.service or ""))

    @classmethod
    def from_result(cls, ws: Workspace, result: Result, copies: Sequence[Path]) -> Self:
        record = result.manifest.system
        folder = import_checks.imported_from(record, copies)
        return cls(ws, folder / Path(record.files[0].path).name, is_recorded=True)

    def forecast(self, workload: Workload) -> Forecast:
        self._admit(workload.tasks)
        texts = {query.text for task in workload.tasks for query in task.queries}
        tokens = sum(map(tokens_in, [*texts, *workload.unread_texts]))
        queries = workload.queries
        return Forecast(queries=queries, traffic=Traffic(self._host, queries, tokens, 0, queries))

    def retrieve(self, tasks: Sequence[ProtocolTask], parents: Parents) -> Iterator[Run]:
        self._admit(tasks)
        replies: dict[str, dict[str, Served]] = defaultdict(dict)  # by task, and then by text
        for task in tasks:  # its protocols and variants share the replies
            own = replies[task.base.spec.name]
            own |= self._ask_all(task, [query for query in task.queries if query.text not in own])
            yield self._run(task, own)

    def describe(self, parents: Sequence[Manifest]) -> Description:
        name, pins = Path(self._pin.path).stem, [self._pin]
        return Description(
            SystemRecord("service", name, system_id({}, pins), {}, pins, {"host": self._host})
        )

    def _admit(self, tasks: Sequence[ProtocolTask]) -> None:
        for task in tasks:
            sensitive.require_sendable(self._ws, task.base, self._host, self._is_recorded)

    def _ask_all(self, task: ProtocolTask, queries: Sequence[Query]) -> dict[str, Served]:
        """Ask each text. Replies are kept only until all have come, so that a run can resume."""
        cache = self._ws.store.cache
        identity = self._pin.sha256, data_id(task.base.spec, task.base.files)
        begun_key = CacheKeys("service reply", *identity).key()
        begun = cache.get_one(begun_key, float) or 0
        if time.time() - begun > RESUME_SECONDS:
            cache.put({begun_key: (begun := time.time())})
        cache_keys = CacheKeys("service reply", *identity, begun)
        by_key = {cache_keys.key(query.text): query for query in queries}
        replies = cache.get(by_key, Served)
        missing = [key for key in by_key if key not in replies]
        cited = CitedPages(task.base)
        failures: list[str] = []
        in_a_row = 0
        with self._ws.stage("Asking the service", len(missing), "query") as advance:
            for key in missing:
                try:
                    replies[key] = self._ask(by_key[key].text, cited, len(task.pages))
                except Unavailable as error:
                    failures.append(f"query {by_key[key].id}: {error.problem}")
                    if (in_a_row := in_a_row + 1) == MAX_FAILURES:
                        break
                else:
                    cache.put({key: replies[key]})
                    in_a_row = 0
                advance(1)
        if failures:
            problem = (
                f"the service failed on {counted(len(failures), 'query')}, so nothing was signed"
            )
            advice = (
                "Mend the service or its file: one that limits its hits needs a number in place of "
                "{top}. With the same file, a run within the hour asks only the rest."
            )
            raise Unavailable(problem, advice, failures)
        cache.put({begun_key: 0.0})
        return {query.text: replies[key] for key, query in by_key.items()}

    def _ask(self, query: str, cited: CitedPages, pool: int) -> Served:
        """Ask for more hits until they fill a ranking with distinct pages, or there are no more."""
        top = TOP
        served = self._request(query, top, cited)
        can_ask_more = "{top}" in str([self._file.body, self._file.params])
        while (
            can_ask_more
            and MAX_HITS > top <= len(served.pages)
            and len(set(served.pages)) < min(TOP, pool)
        ):
            top *= 4
            try:
                served = replace(self._request(query, top, cited), seconds=served.seconds)
            except Rejected as error:
                if error.status not in (400, 413, 422):
                    raise
                break  # it gives no more
        return served

    def _request(self, query: str, top: int, cited: CitedPages) -> Served:
        file = self._file
        reply, seconds = self._caller.call(
            file.url, _filled(file.body, query, top), _filled(file.params, query, top)
        )
        try:
            hits = jmespath.search(file.hits, reply)
            if not isinstance(hits, list):
                keys = f", only {', '.join(reply)}" if isinstance(reply, dict) else ""
                raise Unavailable(f"the reply has no list at `{file.hits}`{keys}"[:300])
            scores = [jmespath.search(file.score, hit) if file.score else None for hit in hits]
            numbers = [
                float(one) if isinstance(one, int | float) and math.isfinite(one) else None
                for one in scores
            ]
            return Served([self._page(hit, cited) for hit in hits], numbers, seconds)
        except (ValueError, OverflowError) as error:
            raise Unavailable(f"the reply cannot be read: {error}"[:300]) from error

    def _page(self, hit: object, cited: CitedPages) -> str:
        file = self._file
        document = jmespath.search(file.document, hit)
        number = jmespath.search(file.page, hit) if file.page else None
        if isinstance(number, list):  # a chunk that spans pages counts for its first
            number = number[0] if number else None
        if type(document) not in (str, int):
            raise ValueError(f"a hit has no text at `{file.document}`")
        if number is not None and not re.fullmatch(r"\d{1,9}(\.0)?", str(number)):
            raise ValueError(f"a hit has no page number at `{file.page}`")
        page = None if number is None else int(float(number)) + 1 - file.first_page
        return cited.find(str(document).encode(errors="replace").decode(), page, self._pin.path)

    def _run(self, task: ProtocolTask, replies: Mapping[str, Served]) -> Run:
        name_of = cache(ForeignIds.of(task.base).name)
        pool = {page.id for page in task.base.pages}
        own = [replies[query.text] for query in task.queries]
        returned = {page for served in own for page in served.pages}
        self._require_same_pages(task, returned, pool)
        findings = Findings(FINDINGS)
        findings.add("unknown-pages", *map(name_of, sorted(returned - pool)))
        scores = {}
        for query, served in zip(task.queries, own, strict=True):
            scores[query.id] = {name_of(page): value for page, value in _falling(served).items()}
            findings.add("unranked-queries", *[f"query {query.id}"] * (not served.pages))
            findings.add(
                "merged-chunks",
                *[f"query {query.id}"] * (len(served.pages) > len(set(served.pages))),
            )
        seconds = [served.seconds for served in own]
        slowest = quantiles(seconds * 2, n=20, method="inclusive")[-1]
        notes = [
            f"the service took {1000 * median(seconds):,.0f} ms a query, and "
            f"{1000 * slowest:,.0f} ms at the 95th percentile"
        ]
        wanted = min(TOP, len(pool))
        if short := sum(0 < len(set(one.pages)) < wanted for one in own):
            notes.append(f"{counted(short, 'query')} got fewer than {wanted} distinct pages")
        rankings = ranking_rules.rank_scores(task, scores)
        costs = Costs(
            latency_seconds=median(seconds),
            queries_per_second=len(own) / sum(seconds),
            query_seconds=timing.sample(seconds),
        )
        return Run(
            task,
            FULL,
            bare_pool(task.pages),
            rankings,
            findings.summarise(),
            costs=costs,
            notes=notes,
        )

    def _require_same_pages(self, task: ProtocolTask, returned: set[str], pool: set[str]) -> None:
        """Raise BadInput if the hits are of other documents, or count their pages otherwise."""
        if any(page.endswith("#page=0") and f"{page[:-1]}1" in pool for page in returned):
            problem = f"the service counts pages from 0, and {self._pin.path} from 1"
            raise BadInput(problem, "Add first_page = 0.")
        if returned and returned.isdisjoint(pool) and len(task.queries) > 1:
            evidence = [f"the service has {min(returned)}", f"the task has {min(pool)}"]
            raise BadInput(
                f"the service gave no page of {task.base.name}",
                "Check `document` and `page`.",
                evidence,
            )


def _filled(template: Any, query: str, top: int) -> Any:
    """Put the query and the number of hits into a request, as values and never as syntax."""
    if isinstance(template, dict):
        return {key: _filled(value, query, top) for key, value in template.items()}
    if isinstance(template, list):
        return [_filled(value, query, top) for value in template]
    if template == "{top}":
        return top
    return (
        template.replace("{top}", str(top)).replace("{query}", query)
        if isinstance(template, str)
        else template
    )


def _falling(served: Served) -> dict[str, float]:
    """Score each page so that the service's order is kept. Its own scores count if they agree."""
    given = [score for score in served.scores if score is not None]
    agrees = len(given) == len(served.pages) and all(a >= b for a, b in pairwise(given))
    scores: dict[str, float] = {}
    last = math.inf
    for place, page in enumerate(served.pages):
        if page not in scores:
            own = given[place] if agrees else 1 / (1 + len(scores))
            last = scores[page] = min(own, math.nextafter(last, -math.inf))
    return scores
