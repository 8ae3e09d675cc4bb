"""The routes that list and change relations."""

from functools import partial
from typing import Any

from fastapi import APIRouter

from al_loop.db.repositories.relation_statistics import count_relation_pairs
from al_loop.db.repositories.relations import read_relation_schema
from al_loop.db.repositories.splits import count_dependent_labels
from al_loop.review import browsing, editing
from al_loop.review.context import ReviewContext
from al_loop.review.schemas import EditRequest, Id, MergeRequest, SaveRequest, SplitRequest
from al_loop.review.serializers import Json


def create_router(context: ReviewContext) -> APIRouter:
    router = APIRouter()

    @router.get("/relations")
    def get_relations() -> list[Json]:
        with context.open_reader() as connection:
            return browsing.list_relations(connection)

    @router.get("/sizes")
    def get_sizes() -> dict[int, Any]:
        with context.open_reader() as connection:
            return count_relation_pairs(connection)

    @router.get("/relations/{relation_id}/reviewers")
    def get_label_counts(relation_id: Id) -> dict[str, int]:
        with context.open_reader() as connection:
            relation_ids = read_relation_schema(connection).get_merged_ids(relation_id)
            return count_dependent_labels(connection, relation_ids)

    @router.post("/relations/{relation_id}")
    def post_edit(relation_id: Id, request: EditRequest) -> Json:
        return context.save_request(
            request, partial(editing.edit_relation, relation_id=relation_id)
        )

    @router.post("/relations/{relation_id}/merge")
    def post_merge(relation_id: Id, request: MergeRequest) -> Json:
        return context.save_request(
            request, partial(editing.merge_relation, relation_id=relation_id)
        )

    @router.post("/relations/{relation_id}/split")
    def post_split(relation_id: Id, request: SplitRequest) -> Json:
        return context.save_request(
            request, partial(editing.split_relation, relation_id=relation_id)
        )

    @router.post("/relations/{relation_id}/remove")
    def post_removal(relation_id: Id, request: SaveRequest) -> Json:
        return context.save_request(
            request, partial(editing.remove_relation, relation_id=relation_id)
        )

    return router
