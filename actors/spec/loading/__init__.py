"""Reads team.yaml into a Team, or says where it is wrong."""

from shoal.actors.spec.loading.team_file import load_team, team_name, team_variables

__all__ = ["load_team", "team_name", "team_variables"]
