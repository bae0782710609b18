"""The REST API for tokens and signing in."""

from typing import Annotated

from fastapi import APIRouter, Body, Depends, Request

from shoal.actors.spec.access import NewToken, Secret, SignInCode, Token
from shoal.actors.spec.submission import Label
from shoal.serve.auth.tokens import Tokens
from shoal.serve.callers import Caller
from shoal.serve.dependencies import Anyone, Operator

router = APIRouter(prefix="/api")


async def _tokens(request: Request) -> Tokens:
    tokens: Tokens = request.app.state.tokens
    return tokens


Keeper = Annotated[Tokens, Depends(_tokens)]


@router.get("/me")
async def me(caller: Anyone) -> Caller:
    """Who this token stands for, and what it may do."""
    return caller


@router.post("/tokens", status_code=201)
async def create_token(wanted: NewToken, tokens: Keeper, caller: Operator) -> Secret:
    return await tokens.issue(wanted, caller)


@router.get("/tokens")
async def list_tokens(tokens: Keeper, _: Operator) -> list[Token]:
    return await tokens.listed()


@router.delete("/tokens/{name}")
async def revoke_token(name: Label, tokens: Keeper, _: Operator) -> Token:
    return await tokens.revoke(name)


@router.post("/sign-in-codes", status_code=201)
async def create_sign_in_code(tokens: Keeper, caller: Operator) -> SignInCode:
    """A code that is good for one sign-in, for five minutes."""
    code, expires = await tokens.issue_code(caller)
    return SignInCode(code=code, expires=expires)


@router.post("/sign-in")
async def sign_in(code: Annotated[Label, Body(embed=True)], tokens: Keeper) -> Secret:
    """Trades a code for an operator's token that lasts twelve hours. It needs no token."""
    return await tokens.sign_in(code)
