"""The searches of a chambers model."""

from cineloop.tasks.chambers.bubble_thresholds import BUBBLE_THRESHOLDS
from cineloop.tasks.search.request import Search
from cineloop.tasks.search.settings import SettingsSearch

SEARCHES: dict[str, Search] = {
    "settings": SettingsSearch(after_training=("steady", "grader")),
    "bubble-thresholds": BUBBLE_THRESHOLDS,
}
