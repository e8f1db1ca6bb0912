from django.http import HttpRequest, JsonResponse
from django.urls import path
from shop.models import Cart


def new_cart(request: HttpRequest) -> JsonResponse:
    return JsonResponse({"cart": Cart.objects.create().pk})


urlpatterns = [path("carts", new_cart)]
