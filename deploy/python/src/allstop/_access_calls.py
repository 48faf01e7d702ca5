from allstop import v1
from allstop._session import Session, pages
from allstop._times import Seconds


class AccessCalls(Session):
    """The methods for tokens and certificates."""

    def create_token(
        self,
        role: v1.Principal.Role,
        name: str = "",
        *,
        node_set: str = "",
        reusable: bool = False,
        allow_root: bool = False,
        ttl: Seconds | None = None,
    ) -> v1.CreateTokenResponse:
        """Makes a token for `allstop login` or `allstop join`. Only this answer has its `text`."""
        principal = v1.Principal(role=role, name=name, allow_root=allow_root)
        token = v1.Token(principal=principal, node_set=node_set, reusable=reusable)
        request = v1.CreateTokenRequest(token=token, ttl=ttl)
        return self.stub(v1.AccessServiceStub).CreateToken(request)

    def list_tokens(self) -> list[v1.Token]:
        """Returns the tokens that have not expired."""
        found = pages(self.stub(v1.AccessServiceStub).ListTokens, v1.ListTokensRequest())
        return [token for page in found for token in page.tokens]

    def revoke_token(self, token_id: str, reason: str = "") -> v1.Token:
        """Makes a token useless. The certificates that it has given stay valid."""
        request = v1.RevokeTokenRequest(id=token_id, reason=reason)
        return self.stub(v1.AccessServiceStub).RevokeToken(request).token

    def renew_certificate(self) -> v1.RenewCertificateResponse:
        """Returns the caller's certificate with a new lifetime, and the CAs. It writes no file."""
        return self.stub(v1.AccessServiceStub).RenewCertificate(v1.RenewCertificateRequest())

    def list_certificates(self) -> list[v1.Certificate]:
        """Returns the certificates that the head knows of and that are not revoked."""
        request = v1.ListCertificatesRequest()
        found = pages(self.stub(v1.AccessServiceStub).ListCertificates, request)
        return [certificate for page in found for certificate in page.certificates]

    def revoke_certificates(
        self,
        *,
        client: str | None = None,
        node: str | None = None,
        reason: str = "",
        force: bool = False,
    ) -> None:
        """Refuses every certificate of one client or node. `force` allows an unknown name."""
        if (client is None) == (node is None):
            raise ValueError("give either a client or a node")
        request = v1.RevokeCertificatesRequest(client=client, node=node, reason=reason, force=force)
        self.stub(v1.AccessServiceStub).RevokeCertificates(request)
